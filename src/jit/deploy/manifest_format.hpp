// The manifest's file:
//
//   manifest = { "oncejit_manifest": 1, "targets"?: [string], "templates"?: [template] }
//   template = { origin, "include_dirs"?: [path], "options"?: [string], "specializations"?: [settings] }
//   origin   = "builtin": string  |  "file": path  |  "name": string, "source": [line]
//   settings = { parameter: value | [value], ... }
//
// One string may stand for a list of strings. Later releases read every earlier version.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include <oncejit/manifest.hpp>

#include "jit/deploy/json_tree.hpp"

namespace oncejit::jit {

inline constexpr int manifest_version = 1;
inline constexpr std::size_t most_manifest_bytes = std::size_t{16} << 20U;

/// The folder that the paths in the manifest at `file` start from.
std::filesystem::path manifest_folder(const std::filesystem::path& file);

/// The entries are in the order of the document's "templates".
Manifest read_manifest(const JsonDocument& document, const std::filesystem::path& folder);

/// `{"T": "bf16", "head_dim": [64, 128]}`
std::string settings_text(const Settings& settings);
/// The fields that say which template an entry is. They are the same however its paths are spelt.
std::string origin_text(const Manifest::Entry& entry, const std::filesystem::path& folder);
std::string entry_text(const Manifest::Entry& entry, const std::filesystem::path& folder);

/// Whether a line of `manifest.templates[entry]` that leaves a parameter out stands for this value of it.
using ImpliedValue = std::function<bool(std::size_t entry, const Settings::value_type& setting)>;

/// `text`, the manifest at `file`, with lines added for what it lacks. Nothing in it is moved or removed.
std::string merged_text(std::string_view text, const std::filesystem::path& file, const Manifest& manifest,
                        const ImpliedValue& implied);
/// `Manifest::add_to`, for a caller that knows the templates' declarations.
void merge_into_file(const std::filesystem::path& file, const Manifest& manifest,
                     const ImpliedValue& implied);

}  // namespace oncejit::jit
