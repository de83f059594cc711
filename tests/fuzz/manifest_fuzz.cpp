// Whatever the bytes, reading a manifest either throws oncejit::Error or gives one that survives being
// written, and adding to its text gives a manifest that has lost nothing and lacks nothing.
#include <algorithm>
#include <cstdlib>

#include "jit/deploy/manifest_format.hpp"

using oncejit::Manifest;

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view text(data, size);
  const std::filesystem::path file = "/absent/kernels.json";
  Manifest manifest;
  try {
    manifest = Manifest::parse(text, file);
  } catch (const oncejit::Error& error) {
    if (error.code() != oncejit::Errc::invalid_argument) std::abort();
    return 0;
  }

  const Manifest again = Manifest::parse(manifest.text(file), file);
  const auto same_but_for_paths = [](const Manifest::Entry& left, const Manifest::Entry& right) {
    return std::tie(left.kind, left.name, left.source, left.options.compiler_options, left.specializations) ==
           std::tie(right.kind, right.name, right.source, right.options.compiler_options,
                    right.specializations);
  };
  if (again.targets != manifest.targets ||
      !std::ranges::equal(again.templates, manifest.templates, same_but_for_paths))
    std::abort();

  const Manifest added{{oncejit::Target("sm_89")}, {{.name = "rope", .specializations = {{{"T", "f32"}}}}}};
  const std::string merged = oncejit::jit::merged_text(text, file, added, {});
  if (oncejit::jit::merged_text(merged, file, added, {}) != merged) std::abort();
  if (oncejit::jit::merged_text(merged, file, manifest, {}) != merged) std::abort();
  return 0;
}
