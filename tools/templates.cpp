#include "templates.hpp"

#include "wording.hpp"

namespace oncejit::cli {

Manifest::Entry template_entry(const std::string& name, const TemplateArguments& arguments) {
  TemplateOptions options{{arguments.include_dirs.begin(), arguments.include_dirs.end()}, {}};
  for (const auto& macro : arguments.macros) options.compiler_options.push_back("-D" + macro);
  for (const auto& option : arguments.options) options.compiler_options.push_back(option);
  if (name.find_first_of("/.") == std::string::npos) return {.name = name, .options = options};
  return {.kind = Manifest::Entry::Kind::file, .file = name, .options = options};
}

Template open_template(Engine& engine, const std::string& name, const TemplateArguments& arguments) {
  const Manifest::Entry entry = template_entry(name, arguments);
  return entry.file.empty() ? engine.builtin(name, entry.options) : engine.load(name, entry.options);
}

Template open_alone(Session& session, const std::string& name, const TemplateArguments& arguments) {
  Engine engine(session.throwaway_options());
  return open_template(engine, name, arguments);
}

std::vector<Template> open_each(Session& session, const std::vector<std::string>& names,
                                const TemplateArguments& arguments) {
  std::vector<Template> templates;
  for (const auto& name : names.empty() ? Engine::builtins() : names)
    templates.push_back(open_alone(session, name, arguments));
  return templates;
}

Settings parse_settings(const std::vector<std::string>& words) {
  Settings settings;
  for (const auto& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos || equals == 0)
      throw Error(Errc::invalid_argument, format("'{}' is not NAME=VALUE, as in --set head_dim=128", word));
    settings.emplace_back(word.substr(0, equals), word.substr(equals + 1));
  }
  return settings;
}

std::vector<Target> parse_targets(const std::vector<std::string>& names) {
  return {names.begin(), names.end()};
}

Target default_target(const Engine& engine) {
  if (engine.devices().empty()) {
    throw Error(Errc::invalid_argument,
                "there is no GPU to take the target from; name one, as in --target sm_90 or --target gfx942");
  }
  return engine.device().target;
}

}  // namespace oncejit::cli
