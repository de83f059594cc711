#include "described_trials.hpp"

#include <algorithm>
#include <charconv>

#include "expression.hpp"
#include "records.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Error(Errc::invalid_argument, message); }

/// The parts between the commas that no parentheses enclose.
std::vector<std::string> comma_separated(std::string_view text) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '(' ? 1 : 0) - (letter == ')' ? 1 : 0);
    if (letter == ',' && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Variables with_integers_of(const Settings& settings, Variables variables = {}) {
  for (const auto& [name, value] : settings) {
    if (const auto number = number_in<std::int64_t>(value)) variables.emplace(name, *number);
  }
  return variables;
}

Variables parse_shape(const std::string& shape, Variables variables) {
  for (const auto& [name, value] : parse_settings(comma_separated(shape)))
    variables[name] = evaluate(value, variables);
  return variables;
}

Dim3 extent_of(const std::string& text, const Variables& variables) {
  auto sides = comma_separated(text);
  if (sides.size() > 3) refuse(format("'{}' has {} sides; give one to three", text, sides.size()));
  sides.resize(3, "1");
  return {evaluate(sides[0], variables), evaluate(sides[1], variables), evaluate(sides[2], variables)};
}

/// One trial's launches. Each candidate's is worked out once, so that the timing does not include it.
class DescribedLaunch {
 public:
  DescribedLaunch(const TuneArguments& described, const EntryPoint& entry, Variables shape, Scratch& scratch)
      : described_(described), shape_(std::move(shape)), buffers_(entry.parameters.size()) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const ValueType& type = entry.parameters[i];
      const std::string& text = described.launch_arguments[i];
      if (!type.pointer && !type.dtype)
        refuse(format("parameter {} of {} is a {}; tune it from C++ or Python", i + 1, entry.name,
                      to_string(type)));
      if (!type.pointer) continue;
      const std::int64_t count = evaluate(text, shape_);
      if (count < 0) refuse(format("--arg {} is {}, but a pointer takes a count of elements", text, count));
      // Void and structs are given bytes.
      const std::size_t scale = type.dtype ? 1 : std::max<std::size_t>(type.size, 1);
      buffers_[i].emplace(type, scratch.buffer(type.dtype.value_or(u8), count * scale).data());
    }
  }

  void operator()(const Kernel& candidate) {
    auto ready = ready_.find(&candidate.settings());
    if (ready == ready_.end()) ready = ready_.emplace(&candidate.settings(), work_out(candidate)).first;
    candidate.launch_with(ready->second.first, ready->second.second);
  }

 private:
  using Call = std::pair<Launch, std::vector<Argument>>;

  [[nodiscard]] Call work_out(const Kernel& candidate) const {
    const Variables variables = with_integers_of(candidate.settings(), shape_);
    const std::int64_t shared_bytes = evaluate(described_.shared_bytes, variables);
    if (shared_bytes < 0) refuse(format("--shared-bytes is {}; give 0 or more", shared_bytes));
    Call call{{extent_of(*described_.grid, variables), extent_of(*described_.block, variables),
               static_cast<std::size_t>(shared_bytes)},
              {}};
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const std::string& text = described_.launch_arguments[i];
      const auto real = number_in<std::int64_t>(text) ? std::nullopt : number_in<double>(text);
      call.second.push_back(buffers_[i] ? *buffers_[i]
                            : real      ? Argument(*real)
                                        : Argument(evaluate(text, variables)));
    }
    return call;
  }

  const TuneArguments& described_;
  Variables shape_;
  std::vector<std::optional<Argument>> buffers_;  // for each parameter that is a pointer
  std::map<const Settings*, Call> ready_;
};

}  // namespace

std::vector<Trial> described_trials(const Kernel& kernel, const TuneArguments& arguments) {
  const Template loaded = kernel.origin();
  if (arguments.shapes.empty() || !arguments.grid || !arguments.block) {
    refuse(format(
        "say how to launch {} with --shape, --grid, --block and --arg; `oncejit tune --help` has an example",
        loaded.name()));
  }
  const auto binary = kernel.compile(kernel.device().target).binary;
  const EntryPoint entry = *std::ranges::find(
      binary->entry_points, arguments.entry.value_or(loaded.entry_points()[0]), &EntryPoint::name);
  if (entry.parameters.size() != arguments.launch_arguments.size()) {
    refuse(format(
        "{} takes ({}), and there are {}; give each number's value, and each pointer's count of elements",
        entry.name, joined(parameter_types(entry), ", "),
        counted(arguments.launch_arguments.size(), "--arg option")));
  }

  // The buffers serve every candidate, so their sizes know no tunable parameter.
  Variables fixed = with_integers_of(kernel.settings());
  for (const auto& parameter : loaded.parameters()) {
    if (parameter.tunable) fixed.erase(parameter.name);
  }
  std::vector<Trial> trials;
  for (const auto& shape : arguments.shapes) {
    trials.push_back({shape, [&arguments, entry, variables = parse_shape(shape, fixed)](Scratch& scratch) {
                        return DescribedLaunch(arguments, entry, variables, scratch);
                      }});
  }
  return trials;
}

}  // namespace oncejit::cli
