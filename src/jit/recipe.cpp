#include "jit/recipe.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/compilers/options.hpp"
#include "jit/expectations.hpp"
#include "jit/signature.hpp"

namespace oncejit::jit {
namespace {

TemplateOptions checked(TemplateOptions options) {
  check_options(options.compiler_options);
  for (auto& dir : options.include_dirs) {
    std::error_code no_working_folder;
    dir = std::filesystem::absolute(dir.empty() ? "." : dir, no_working_folder);
  }
  return options;
}

bool is_prelude_type(const std::string& value) {
  return value == "half" || (dtype_named(value) && value != "bool");
}

std::vector<std::string> implied_headers(const Declarations& declarations) {
  std::vector<std::string> headers;
  for (const auto& parameter : declarations.parameters) {
    for (const auto& value : parameter.values | std::views::filter(is_prelude_type)) {
      if (value.starts_with("f8_")) return {"oncejit/float8.cuh"};
      headers = {"oncejit/types.cuh"};
    }
  }
  return headers;
}

std::string template_argument(const std::string& value) {
  // The prelude supplies these unless the template has its own, as in `using bf16 = ...`.
  if (value == "f16" || value == "bf16" || value == "half") return "::" + value;
  return is_prelude_type(value) ? "oncejit::" + value : value;
}

std::string instantiation(const std::string& entry_point, const Settings& settings) {
  if (settings.empty()) return entry_point;
  std::vector<std::string> arguments;
  for (const auto& setting : settings) arguments.push_back(template_argument(setting.second));
  return base::format("{}<{}>", entry_point, base::join(arguments, ", "));
}

}  // namespace

Recipe::Recipe(std::string name, std::string_view text, const Origin& origin, const TemplateOptions& options)
    : name_(std::move(name)),
      origin_(origin),
      options_(checked(options)),
      text_(clean_text(text, origin.path.native())),
      declarations_(parse_declarations(text_, origin.path.native())),
      // The compiler knows the file by its first kernel, because the file's own name is no part of the key.
      sources_({declarations_.entry_points.front() + ".cu", declarations_.text}, origin, options_,
               implied_headers(declarations_)) {
  sources_.check_kernels(declarations_);
}

Build::Build(const Recipe& recipe, Compiler& compiler)
    : recipe_(recipe), compiler_(compiler), sources_(recipe.sources()) {
  sources_.add_vendor_headers(toolchain().include_dirs);
  toolchain_hash_ =
      cache::Hasher().add(toolchain().identity).add(signature_header()).add(sources_.vendor_hash()).finish();
}

Build::Product Build::compile(const Record& record) const {
  const Declarations& declarations = recipe_.declarations();
  const Target target(record.request.target);
  auto files = sources_.flattened();
  CompileJob job{
      .target = target,
      .main = std::move(files.front()),
      .headers = {std::make_move_iterator(files.begin() + 1), std::make_move_iterator(files.end())},
      .options = options_for(target.platform(), record.request.options),
      .asks_for_a_header = sources_.asks_for_a_header()};
  if (recipe_.origin().kind == Origin::Kind::builtin && target.platform() == Platform::cuda) {
    std::erase(job.options, minimal_option);
    job.options.emplace_back(minimal_option);
  }
  for (const auto& name : declarations.entry_points)
    job.kernels.push_back(instantiation(name, record.request.parameters));
  record_signatures(job, declarations.entry_point_lines);

  try {
    Compiled compiled = compiler_.compile(job);
    Binary binary{.record = record,
                  .entry_points = std::move(compiled.entry_points),
                  .sources = sources_.files(),
                  .code = std::move(compiled.code),
                  .listing = std::move(compiled.listing)};
    binary.sources.front().name = recipe_.origin().path.filename();  // a label, as the record's name is
    for (std::size_t i = 0; i < binary.entry_points.size(); ++i) {
      binary.entry_points[i].name = declarations.entry_points[i];
      binary.entry_points[i].parameters = read_signature(binary.code, i);
    }
    const std::string& label = recipe_.origin().path.native();
    check_expectations(declarations.expectations, target,
                       std::ranges::count(job.options, arch_specific_option) != 0, binary, label);
    std::string warnings = sources_.with_real_paths(compiled.log);
    if (recipe_.origin().kind != Origin::Kind::builtin)
      warnings += unknown_expected_targets(declarations.expectations, target.platform(),
                                           compiled.known_targets, label);
    return {std::move(binary), std::move(warnings)};
  } catch (const Error& error) {
    if (error.code() != Errc::compile_failed) throw;
    base::fail(Errc::compile_failed, "{} does not compile:\n{}{}", describe(record),
               explained_log(sources_.with_real_paths(error.what()), recipe_.origin().path.native()),
               sources_.refused_macros_in(error.what()));
  }
}

std::string describe(std::string_view name, const Settings& settings) {
  return settings.empty() ? std::string(name) : base::format("{}<{}>", name, to_string(settings));
}

std::string describe(const Record& record) {
  std::string text = describe(record.name, record.request.parameters);
  for (const auto& option : record.request.options) text += ' ' + option;
  return base::format("{} for {}", text, record.request.target);
}

}  // namespace oncejit::jit
