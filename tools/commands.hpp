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

struct KernelsArguments : TemplateArguments {
  std::vector<std::string> names;
};
void kernels(Session& session, const KernelsArguments& arguments);

struct ListArguments {
  std::vector<std::string> templates;
  std::vector<std::string> targets;
  std::vector<std::string> settings;
  std::vector<std::string> reasons;
  std::string sort = "used";
  bool reverse = false;
  std::optional<int> limit;
};
std::vector<std::string> list_orders();
void list(Session& session, const ListArguments& arguments);

struct ShowArguments {
  std::string key;
  bool source = false;
  bool disassembly = false;
};
void show(Session& session, const ShowArguments& arguments);

void why(Session& session, const std::string& prefix);

struct DiffArguments {
  std::string before;
  std::string after;
};
void diff(Session& session, const DiffArguments& arguments);

struct StatsArguments {
  std::optional<int> max_compiles;
  bool zero = false;
  bool prometheus = false;
};
void stats(Session& session, const StatsArguments& arguments);

struct VerifyArguments {
  bool repair = false;
};
void verify(Session& session, const VerifyArguments& arguments);

struct PruneArguments {
  std::optional<std::string> max_size;
  std::optional<std::string> unused_for;
  bool dry_run = false;
};
void prune(Session& session, const PruneArguments& arguments);

struct NoArguments {};
void clear(Session& session, const NoArguments& arguments);
void doctor(Session& session, const NoArguments& arguments);

struct WarmArguments : TemplateArguments {
  std::vector<std::string> inputs;
  std::vector<std::string> settings;
  std::vector<std::string> targets;
  int jobs = 0;
};
void warm(Session& session, const WarmArguments& arguments);

struct TuneArguments : TemplateArguments {
  std::string name;
  std::vector<std::string> settings;
  std::vector<std::string> shapes;
  std::optional<std::string> entry;
  std::optional<std::string> grid;
  std::optional<std::string> block;
  std::string shared_bytes = "0";
  std::vector<std::string> launch_arguments;
  std::optional<int> rounds;
  std::optional<double> tolerance;
  int jobs = 0;
};
void tune(Session& session, const TuneArguments& arguments);

struct TuningsArguments : TemplateArguments {
  std::vector<std::string> names;
  bool candidates = false;
};
void tunings(Session& session, const TuningsArguments& arguments);

struct PackArguments {
  std::string bundle;
  std::vector<std::string> manifests;
  std::vector<std::string> targets;
};
void pack(Session& session, const PackArguments& arguments);

void unpack(Session& session, const std::string& bundle);

}  // namespace oncejit::cli
