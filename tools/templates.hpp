// Templates, values and targets as a command line names them.
#pragma once

#include <string>
#include <vector>

#include <oncejit/engine.hpp>

#include "commands.hpp"

namespace oncejit::cli {

/// A word with no slash and no dot names a built-in template, and anything else a file.
Manifest::Entry template_entry(const std::string& name, const TemplateArguments& arguments);
Template open_template(Engine& engine, const std::string& name, const TemplateArguments& arguments);
/// Only to look at, in an engine of its own: similar files that a person lists are no storm.
Template open_alone(Session& session, const std::string& name, const TemplateArguments& arguments);
/// The same for each name, or with none for every built-in.
std::vector<Template> open_each(Session& session, const std::vector<std::string>& names,
                                const TemplateArguments& arguments);

/// From `NAME=VALUE` words.
Settings parse_settings(const std::vector<std::string>& words);

std::vector<Target> parse_targets(const std::vector<std::string>& names);

/// That of the present device. Where there is none, the error asks for `--target`.
Target default_target(const Engine& engine);

}  // namespace oncejit::cli
