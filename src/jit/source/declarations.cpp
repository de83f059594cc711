#include "jit/source/declarations.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.hpp"
#include "jit/source/shape_names.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t most_values = 64;
constexpr std::size_t most_entry_points = 64;
constexpr std::uint64_t most_specializations = std::uint64_t{1} << 32U;

using Tokens = std::vector<std::string_view>;

std::optional<std::int64_t> parse_integer(std::string_view text) {
  const bool hexadecimal = text.starts_with("0x") && !text.starts_with("0x-");
  if (hexadecimal) text.remove_prefix(2);
  std::int64_t value = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value, hexadecimal ? 16 : 10);
  return error == std::errc() && end == last ? std::optional(value) : std::nullopt;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_word_letter);
}

bool is_qualified_name(std::string_view text) {
  for (auto colons = text.find("::"); colons != std::string_view::npos; colons = text.find("::")) {
    if (!is_identifier(text.substr(0, colons))) return false;
    text.remove_prefix(colons + 2);
  }
  return is_identifier(text);
}

template <class Range, class Item>
bool holds(const Range& range, const Item& item) {
  return std::find(range.begin(), range.end(), item) != range.end();
}

/// As `unsigned char` and `long long` do.
bool make_one_type(std::string_view first, std::string_view second) {
  return holds(Tokens{"signed", "unsigned", "short", "long"}, first) &&
         holds(Tokens{"char", "short", "int", "long", "double"}, second);
}

class DeclarationParser {
 public:
  explicit DeclarationParser(std::string_view label) : label_(label) {}

  Declarations parse(std::string_view text) && {
    std::size_t copied = 0;
    int conditionals = 0;
    for (const auto& directive : scan(text)) {
      if (directive.name.starts_with("if")) ++conditionals;
      if (directive.name == "endif") --conditionals;
      if (!is_declaration(directive)) continue;
      line_ = directive.line;
      if (conditionals > 0)
        refuse("a declaration cannot be conditional; move it out of the #if, or comment it out");
      const std::string spelling = parse_one(directive.rest);
      result_.text.append(text.substr(copied, directive.begin - copied));
      result_.text.erase(result_.text.find_last_not_of(" \t") + 1);
      result_.text.append("#pragma oncejit ").append(spelling).append(line_padding(text, directive));
      copied = directive.end;
    }
    result_.text.append(text.substr(copied));

    line_ = 1;
    if (result_.entry_points.empty()) refuse("no kernel is declared; add '#pragma oncejit kernel NAME'");
    sort_out_expectations();
    return std::move(result_);
  }

 private:
  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> pattern,
                           const Arguments&... arguments) const {
    base::fail(Errc::invalid_template, "{}:{}: {}", label_, line_, base::format(pattern, arguments...));
  }

  /// Gives the declaration's one spelling.
  std::string parse_one(std::string_view pragma) {
    if (std::ranges::any_of(pragma, [](char letter) { return letter < ' ' || letter > '~'; })) {
      refuse("the declaration holds a character outside ASCII, such as a no-break space; type it again");
    }
    if (!pragma.starts_with("oncejit "))
      refuse("write '#pragma oncejit', a space, and then kernel, specialize or expect");
    const auto declaration = base::trim(pragma.substr(pragma.find(' ')));
    const auto keyword = declaration.substr(0, declaration.find(' '));
    const auto rest = declaration.substr(keyword.size());
    if (keyword == "kernel") return "kernel " + parse_kernel(base::split(rest, " ,"));
    if (keyword != "specialize" && keyword != "expect") {
      refuse("unknown declaration '{}'; write kernel, specialize or expect", keyword);
    }
    auto colon = rest.find(':');
    while (colon != std::string_view::npos && rest.substr(colon, 2) == "::")
      colon = rest.find(':', colon + 2);
    const auto subject = base::split(rest.substr(0, colon), " ,");
    const auto values =
        colon == std::string_view::npos ? Tokens() : base::split(rest.substr(colon + 1), " ,");
    if (keyword == "expect") return "expect " + parse_expectation(subject, values);
    return "specialize " + parse_parameter(subject, values);
  }

  std::string parse_kernel(const Tokens& names) {
    if (names.empty()) refuse("the kernel has no name; write '#pragma oncejit kernel NAME'");
    for (const auto name : names) {
      if (!is_qualified_name(name)) refuse("'{}' is not a function's name; give the name alone", name);
      if (holds(result_.entry_points, name)) refuse("kernel '{}' is declared twice; remove one", name);
      if (result_.entry_points.size() == most_entry_points) {
        refuse("a template holds at most {} kernels; split it", most_entry_points);
      }
      result_.entry_points.emplace_back(name);
      result_.entry_point_lines.push_back(line_);
    }
    return base::join(names, " ");
  }

  std::string parse_parameter(const Tokens& subject, Tokens values) {
    if (subject.size() != 1 || !is_identifier(subject[0]))
      refuse("write '#pragma oncejit specialize NAME: VALUE...'");
    Parameter parameter{.name = std::string(subject[0]), .line = line_};
    if (names_a_shape(parameter.name)) {
      refuse(
          "'{0}' is named like a shape, and each new value would cost a compile; remove this line and pass "
          "{0} to the "
          "kernel as an argument. If it is a tile's size, name it so, as in 'tokens_per_block'",
          parameter.name);
    }
    if (holds(result_.parameter_names(), parameter.name))
      refuse("'{}' is declared twice; merge the two", parameter.name);
    parameter.tunable = !values.empty() && values.back() == "tunable";
    if (parameter.tunable) values.pop_back();
    if (values.empty()) refuse("'{0}' has no values; list them, as in '{0}: 64 128'", parameter.name);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i + 1 < values.size() && make_one_type(values[i], values[i + 1])) {
        refuse(
            "'{} {}' would be two values; write i8 to i64 or u8 to u64, or give the type a name with 'using'",
            values[i], values[i + 1]);
      } else if (values[i].find("..") == std::string_view::npos) {
        add_value(parameter, values[i]);
      } else if (i + 1 < values.size() && values[i + 1] == "step") {
        add_range(parameter, values[i], i + 2 < values.size() ? values[i + 2] : "");
        i += 2;
      } else {
        add_range(parameter, values[i], "1");
      }
    }

    result_.bound *= parameter.values.size();
    if (result_.parameters.size() == most_parameters || result_.bound > most_specializations) {
      refuse("a template holds at most {} parameters and {} specializations; make some into arguments",
             most_parameters, most_specializations);
    }
    result_.parameters.push_back(parameter);
    return base::format("{}: {}{}", parameter.name, base::join(parameter.values, " "),
                        parameter.tunable ? " tunable" : "");
  }

  void add_value(Parameter& parameter, std::string_view text) const {
    if (text == "tunable") refuse("'tunable' goes after the last value");
    if (text == "step") refuse("'step' goes after a range, as in 16..256 step 16");
    const Value value = parse_value(text);
    if (value.kind == Value::Kind::symbol && !is_qualified_name(text)) {
      refuse("'{}' is no integer, truth value or name; pass a fraction to the kernel as an argument", text);
    }
    if (!parameter.values.empty() && parse_value(parameter.values[0]).kind != value.kind) {
      refuse("'{}' and '{}' are of different kinds; a domain holds integers, truth values or names",
             parameter.values[0], text);
    }
    std::string spelling = spelling_of(value);
    if (holds(parameter.values, spelling)) refuse("'{}' lists {} twice; remove one", parameter.name, text);
    if (parameter.values.size() == most_values) {
      refuse(
          "'{}' has more than {} values; keep the common ones, and let one value, such as 0, mean 'read it "
          "at launch'",
          parameter.name, most_values);
    }
    parameter.values.push_back(std::move(spelling));
  }

  void add_range(Parameter& parameter, std::string_view range, std::string_view step_text) const {
    const auto dots = range.find("..");
    const auto first = parse_integer(range.substr(0, dots));
    const auto last = parse_integer(range.substr(dots + 2));
    const auto step = parse_integer(step_text);
    if (!first || !last || !step || *step <= 0 || *last < *first) {
      refuse("'{}' is no rising range; write it as in 16..256 step 16", range);
    }
    for (std::int64_t value = *first; value <= *last;) {
      add_value(parameter, std::to_string(value));
      if (__builtin_add_overflow(value, *step, &value)) break;
    }
  }

  std::string parse_expectation(const Tokens& subject, const Tokens& instructions) {
    if (instructions.empty()) refuse("write '#pragma oncejit expect TARGET [KERNEL]: INSTRUCTION...'");
    result_.expectations.push_back({.entry_points = {subject.begin(), subject.end()},
                                    .instructions = {instructions.begin(), instructions.end()},
                                    .line = line_});
    return base::format("{}: {}", base::join(subject, " "), base::join(instructions, " "));
  }

  /// Only now are all kernels known, so only now can an expectation's kernels be told from its targets.
  void sort_out_expectations() {
    for (auto& expectation : result_.expectations) {
      line_ = expectation.line;
      std::erase_if(expectation.entry_points, [&](const std::string& name) {
        if (holds(result_.entry_points, name)) return false;
        try {
          expectation.targets.emplace_back(name);
        } catch (const Error& error) {
          refuse("no kernel is called '{}', and it is an {}", name, error.what());
        }
        return true;
      });
      if (expectation.targets.empty())
        refuse("the expectation names no target; add one, such as sm_90 or gfx942");
    }
  }

  std::string_view label_;
  int line_ = 1;
  Declarations result_;
};

}  // namespace

std::vector<std::string> Declarations::parameter_names() const {
  std::vector<std::string> names(parameters.size());
  std::ranges::transform(parameters, names.begin(), &Parameter::name);
  return names;
}

bool is_declaration(const Directive& directive) {
  const std::string_view rest(std::ranges::find_if(directive.rest, is_word_letter), directive.rest.end());
  return directive.name == "pragma" && base::lower_case(leading_word(rest)) == "oncejit";
}

Declarations parse_declarations(std::string_view text, std::string_view label) {
  return DeclarationParser(label).parse(text);
}

Value parse_value(std::string_view text) {
  if (const auto integer = parse_integer(text)) return *integer;
  if (text == "true" || text == "false") return text == "true";
  for (const auto& [name, dtype] : cpp_type_names) {
    if (text == name.text) return dtype;
  }
  return Name(text);
}

}  // namespace oncejit::jit
