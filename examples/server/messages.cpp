#include "messages.hpp"

#include <nlohmann/json.hpp>

#include "refusal.hpp"

namespace server {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t default_max_tokens = 16;
constexpr std::size_t most_stop_tokens = 64;
constexpr std::int64_t most_tokens_with_logits = 8;  // each is megabytes of text for a real vocabulary

/// Printing a list or an object recurses, as deeply as the client nested it.
std::string shown(const Json& value) {
  return value.is_number() ? value.dump() : std::string("a JSON ") + value.type_name();
}

bool is_within(const Json& value, std::int64_t least, std::int64_t most) {
  return value.is_number_unsigned() && std::cmp_greater_equal(value.get<std::uint64_t>(), least) &&
         std::cmp_less_equal(value.get<std::uint64_t>(), most);
}

std::vector<std::int32_t> tokens_from(const Json& list, std::string_view field, const Config& config) {
  if (!list.is_array()) refuse(field, " is ", shown(list), ", but must be an array of token ids");
  std::vector<std::int32_t> tokens;
  for (const Json& token : list) {
    if (!is_within(token, 0, config.vocabulary - 1)) {
      refuse(field, "[", tokens.size(), "] is ", shown(token), ", but token ids are integers from 0 to ",
             config.vocabulary - 1);
    }
    tokens.push_back(token);
  }
  return tokens;
}

Json object_from(std::string_view body) try {
  Json object = Json::parse(body);
  if (!object.is_object())
    refuse("the body is ", shown(object), R"(, but must be an object such as {"tokens": [1, 2]})");
  return object;
} catch (const Json::exception& error) {
  refuse("the body is not JSON: ", error.what());
}

}  // namespace

Request parse_request(std::string_view body, const Config& config, const Limits& limits) {
  Request request{.max_tokens = default_max_tokens, .stop_tokens = config.stop_tokens};
  const Json object = object_from(body);
  for (const auto& [field, value] : object.items()) {
    if (value.is_null()) continue;  // how many clients write a field that is not set
    if (field == "tokens") {
      request.prompt = tokens_from(value, field, config);
    } else if (field == "stop") {
      request.stop_tokens = tokens_from(value, field, config);
    } else if (field == "max_tokens") {
      if (!is_within(value, 1, limits.max_length - 1))
        refuse("max_tokens is ", shown(value), ", but must be an integer from 1 to ", limits.max_length - 1);
      request.max_tokens = value;
    } else if (field == "logits") {
      if (!value.is_boolean()) refuse("logits is ", shown(value), ", but must be true or false");
      request.with_logits = value;
    } else {
      refuse("there is no field '", field, "'; there are tokens, max_tokens, stop and logits");
    }
  }

  if (request.prompt.empty()) refuse("tokens is missing or empty; give a prompt of at least one token");
  if (std::ssize(request.prompt) + request.max_tokens > limits.max_length) {
    refuse("the prompt has ", request.prompt.size(), " tokens and max_tokens is ", request.max_tokens,
           ", but together they may be at most ", limits.max_length);
  }
  if (request.stop_tokens.size() > most_stop_tokens)
    refuse("stop has ", request.stop_tokens.size(), " tokens, and the limit is ", most_stop_tokens);
  if (request.with_logits && request.max_tokens > most_tokens_with_logits)
    refuse("max_tokens is ", request.max_tokens, ", but with logits it may be at most ",
           most_tokens_with_logits);
  return request;
}

std::string answer_json(const Answer& answer) {
  Json object{{"tokens", answer.tokens},
              {"finish", answer.stopped ? "stop" : "length"},
              {"microseconds", answer.microseconds}};
  if (!answer.logits.empty()) object["logits"] = answer.logits;
  return object.dump() + '\n';
}

std::string error_json(const std::string& message) {
  // A message may quote bytes of the request that are not UTF-8.
  return Json{{"error", message}}.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string statistics_text(const Statistics& statistics) {
  std::ostringstream text;
  const auto add = [&](std::string_view name, std::string_view help, std::int64_t value) {
    text << "# HELP server_" << name << ' ' << help << "\n# TYPE server_" << name
         << (name.ends_with("_total") ? " counter" : " gauge") << "\nserver_" << name << ' ' << value << '\n';
  };
  add("waiting_requests", "Requests that wait for a place in the batch.", statistics.waiting);
  add("running_requests", "Requests in the batch.", statistics.running);
  add("free_pages", "Pages of the cache that no request holds.", statistics.free_pages);
  add("steps_total", "Passes through the model.", statistics.steps);
  add("answers_total", "Requests that were answered.", statistics.answers);
  add("prompt_tokens_total", "Tokens in the prompts of answered requests.", statistics.prompt_tokens);
  add("generated_tokens_total", "Tokens in the answers.", statistics.generated_tokens);
  return text.str();
}

}  // namespace server
