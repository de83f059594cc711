// Each command, and its part of the command line. A command throws, or calls `Session::fail`, to fail.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "session.hpp"

namespace oncejit::cli {

struct TemplateArguments {
  std::vector<std::string> include_dirs;
  std::vector<std::string> macros;
  std::vector<std::string> options;
};

struct DemoArguments {
  std::optional<int> steps;
};
void demo(Session& session, const DemoArguments& arguments);

struct CompileArguments : TemplateArguments {
  std::string name;
  std::vector<std::string> settings;
  std::optional<std::string> target;
  std::optional<std::string> output;
};
void compile(Session& session, const CompileArguments& arguments);

}  // namespace oncejit::cli
