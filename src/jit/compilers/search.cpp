#include "jit/compilers/search.hpp"

#include "base/environment.hpp"
#include "base/text.hpp"

namespace oncejit::jit {

std::optional<std::filesystem::path> find_library(const LibrarySearch& search) {
  const std::string loader_path = base::environment("LD_LIBRARY_PATH").value_or("");
  const auto loader_dirs = base::split(loader_path, ":");
  std::vector<std::filesystem::path> dirs(loader_dirs.begin(), loader_dirs.end());

  const auto add_prefix = [&](const std::filesystem::path& prefix) {
    if (prefix.empty()) return;
    for (const char* folder : {"lib64", "lib", "lib/" ONCEJIT_LIBRARY_ARCHITECTURE})
      dirs.push_back(prefix / folder);
  };
  for (const char* variable : search.prefix_variables) add_prefix(base::environment(variable).value_or(""));
  for (const auto& prefix : search.prefixes) add_prefix(prefix);
  add_prefix(base::environment("CONDA_PREFIX").value_or(""));
  add_prefix("/usr");

  for (const auto& dir : dirs) {
    for (const auto name : search.file_names) {
      std::error_code missing;
      if (std::filesystem::is_regular_file(dir / name, missing))
        return std::filesystem::canonical(dir / name, missing);
    }
  }
  return std::nullopt;
}

std::string describe_library(std::string_view product, const std::filesystem::path& file,
                             std::string_view build) {
  const std::string name = file.filename();
  const auto suffix = name.find(".so.");
  const std::string version = suffix == std::string::npos ? "" : name.substr(suffix + 4) + " ";
  return base::format("{} {}(build {})", product, version, build.substr(0, 8));
}

}  // namespace oncejit::jit
