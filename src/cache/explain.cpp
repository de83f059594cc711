#include "cache/explain.hpp"

#include <algorithm>
#include <map>

#include <oncejit/cache.hpp>

#include "base/text.hpp"

namespace oncejit {
namespace {

using Differences = std::vector<Difference>;

std::string changed_from(std::string_view what, std::string_view before, std::string_view after) {
  return base::format("{} changed from {} to {}", what, before, after);
}

/// `sm`, `gfx` or `emu`. Each has a compiler of its own.
std::string_view target_family(std::string_view target) {
  return target.substr(0, target.find_first_of("_0123456789"));
}

/// ` at line 12`, or nothing where an entry had no room for the text.
std::string first_changed_line(const SourceFile& before, const SourceFile& after) {
  if (before.text.empty() || after.text.empty()) return {};
  const auto change = std::ranges::mismatch(before.text, after.text).in1;
  return base::format(" at line {}", 1 + std::count(before.text.begin(), change, '\n'));
}

Differences source_differences(std::span<const SourceFile> before, std::span<const SourceFile> after) {
  if (before.empty() || after.empty()) return {{Reason::source, {}, "the template or a header changed"}};
  Differences found;
  if (before[0].hash != after[0].hash) {
    found.push_back({Reason::source, after[0].name,
                     "the template's text changed" + first_changed_line(before[0], after[0])});
  }

  // Includes in different folders may spell different headers alike, so a name can have several hashes.
  std::map<std::string_view, std::array<std::vector<Hash>, 2>> headers;
  for (const auto& header : before.subspan(1)) headers[header.name][0].push_back(header.hash);
  for (const auto& header : after.subspan(1)) headers[header.name][1].push_back(header.hash);
  for (const auto& [name, hashes] : headers) {
    if (hashes[0] == hashes[1]) continue;
    std::string_view verb = "changed";
    if (hashes[0].empty()) verb = "was added";
    if (hashes[1].empty()) verb = "was removed";
    found.push_back({Reason::header, std::string(name), base::format("header {} {}", name, verb)});
  }
  if (found.empty()) found.push_back({Reason::header, {}, "the same files include each other differently"});
  return found;
}

void add_parameter_differences(Differences& found, const Settings& before, const Settings& after) {
  const auto count = found.size();
  for (const auto& [name, value] : after) {
    const auto old = std::ranges::find(before, name, &Settings::value_type::first);
    if (old == before.end()) {
      found.push_back({Reason::parameter, name, base::format("{}={} was added", name, value)});
    } else if (old->second != value) {
      found.push_back({Reason::parameter, name, changed_from(name, old->second, value)});
    }
  }
  for (const auto& [name, value] : before) {
    if (std::ranges::find(after, name, &Settings::value_type::first) == after.end())
      found.push_back({Reason::parameter, name, base::format("{}={} was removed", name, value)});
  }
  if (found.size() == count && before != after)
    found.push_back({Reason::parameter, {}, "the parameters' order changed"});
}

std::string options_text(const std::vector<std::string>& options) {
  return options.empty() ? "none" : "'" + base::join(options, " ") + "'";
}

/// The weightiest first: new sources, a new compiler, target or options each compile every specialization
/// again, so the compile would have happened with the old parameters too.
Differences record_differences(const Record& before, std::span<const SourceFile> before_sources,
                               const Record& after, std::span<const SourceFile> after_sources) {
  const Request& old = before.request;
  const Request& now = after.request;
  Differences found;
  if (old.sources != now.sources) found = source_differences(before_sources, after_sources);
  if (old.toolchain != now.toolchain && before.compiler != cache::any_compiler &&
      target_family(old.target) == target_family(now.target)) {
    if (before.compiler != after.compiler) {
      found.push_back(
          {Reason::compiler,
           {},
           changed_from("the compiler", before.compiler, after.compiler.empty() ? "none" : after.compiler)});
    } else if (old.sources == now.sources) {  // an edit can bring in other vendor headers by itself
      found.push_back({Reason::compiler, {}, "the vendor's headers or oncejit's release changed"});
    }
  }
  if (old.target != now.target)
    found.push_back({Reason::target, {}, changed_from("the target", old.target, now.target)});
  if (old.options != now.options) {
    found.push_back({Reason::options,
                     {},
                     changed_from("the options", options_text(old.options), options_text(now.options))});
  }
  add_parameter_differences(found, old.parameters, now.parameters);
  return found;
}

}  // namespace

std::vector<Difference> differences(const Binary& before, const Binary& after) {
  return record_differences(before.record, before.sources, after.record, after.sources);
}

Explanation cache::explain(const Record& wanted, std::span<const SourceFile> wanted_sources,
                           std::span<const Record> known,
                           const std::function<std::optional<Binary>(const Key&)>& read) {
  const Record* nearest = nullptr;
  std::size_t fewest = 0;
  for (const Record& record : known) {
    const auto count = record_differences(record, {}, wanted, {}).size();
    if (nearest == nullptr || count <= fewest) {
      nearest = &record;
      fewest = count;
    }
  }
  if (nearest == nullptr) return {Reason::first_use, "first use", std::nullopt};

  const Key key = nearest->request.key();
  if (fewest == 0)
    return {Reason::evicted, "it was compiled before, and its entry was evicted or removed", key};

  const auto entry = nearest->request.sources == wanted.request.sources ? std::nullopt : read(key);
  const auto found = record_differences(
      *nearest, entry ? std::span(entry->sources) : std::span<const SourceFile>(), wanted, wanted_sources);
  std::vector<std::string_view> texts;
  texts.reserve(found.size());
  for (const auto& difference : found) texts.emplace_back(difference.text);
  return {found.front().reason, base::join(texts, "; "), key};
}

}  // namespace oncejit
