#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "jit/deploy/manifest_format.hpp"

namespace oncejit {
namespace jit {
namespace {

namespace fs = std::filesystem;

class ManifestReader {
 public:
  ManifestReader(const JsonDocument& document, const fs::path& folder)
      : document_(document), folder_(folder) {}

  [[nodiscard]] Manifest manifest() const {
    const JsonNode& root = document_.root();
    check_version(root);
    check_fields(root, "a manifest", {"oncejit_manifest", "targets", "templates"});
    Manifest manifest;
    for (const JsonNode& name : strings(root, "targets")) {
      try {
        manifest.targets.emplace_back(name.text);
      } catch (const Error& error) {
        refuse(name, error.what());
      }
    }
    for (const JsonNode& node : objects(root, "templates", R"([{"builtin": "rope"}])"))
      manifest.templates.push_back(entry(node));
    return manifest;
  }

 private:
  using Kind = JsonNode::Kind;
  using Nodes = std::span<const JsonNode>;

  [[noreturn]] void refuse(const JsonNode& node, std::string_view problem) const {
    // The parser has looked one character past a number, which may be the end of the line.
    document_.refuse(node.begin - (node.kind == Kind::integer || node.kind == Kind::other ? 1 : 0), problem);
  }

  void check_version(const JsonNode& root) const {
    const JsonNode* version = root.find("oncejit_manifest");
    if (version == nullptr)
      refuse(root, R"(this is no manifest of oncejit's; one starts with {"oncejit_manifest": 1,)");
    if (version->text != std::to_string(manifest_version)) {
      refuse(*version, base::format("\"oncejit_manifest\" is not {}, the version that this release reads; "
                                    "correct it, or upgrade oncejit if a later release wrote it",
                                    manifest_version));
    }
  }

  void check_fields(const JsonNode& object, std::string_view what,
                    std::initializer_list<std::string_view> known) const {
    for (const JsonNode& child : object.children) {
      if (std::ranges::find(known, child.field) != known.end()) continue;
      refuse(child, base::format("{} has no field {}; its fields are {}", what, json_string(child.field),
                                 base::join(known, ", ")));
    }
  }

  static Nodes one_or_many(const JsonNode& node) {
    return node.kind == Kind::list ? Nodes(node.children) : Nodes(&node, 1);
  }

  [[nodiscard]] Nodes strings(const JsonNode& object, std::string_view field) const {
    const JsonNode* found = object.find(field);
    const Nodes nodes = found != nullptr ? one_or_many(*found) : Nodes();
    for (const JsonNode& node : nodes) check_string(node, field);
    return nodes;
  }

  void check_string(const JsonNode& node, std::string_view field) const {
    if (node.kind != Kind::string) refuse(node, base::format("\"{}\" takes text; put it in quotes", field));
    if (node.text.find('\0') != std::string::npos)
      refuse(node, base::format("\"{}\" holds a zero byte; remove it", field));
  }

  [[nodiscard]] const std::string& name(const JsonNode& node) const {
    check_string(node, node.field);
    if (node.text.empty()) refuse(node, base::format("\"{}\" is empty; name the template", node.field));
    return node.text;
  }

  [[nodiscard]] Nodes objects(const JsonNode& object, std::string_view field,
                              std::string_view example) const {
    const JsonNode* list = object.find(field);
    if (list == nullptr) return {};
    for (const JsonNode& node : one_or_many(*list)) {
      if (list->kind != Kind::list || node.kind != Kind::object)
        refuse(node, base::format("\"{}\" takes a list of objects; write it as in {}", field, example));
    }
    return list->children;
  }

  [[nodiscard]] Manifest::Entry entry(const JsonNode& node) const {
    check_fields(node, "a template",
                 {"builtin", "file", "name", "source", "include_dirs", "options", "specializations"});
    const auto [builtin, file, label] =
        std::array{node.find("builtin"), node.find("file"), node.find("name")};
    if (std::ranges::count(std::array{builtin, file, label}, nullptr) != 2 ||
        (label == nullptr) != (node.find("source") == nullptr)) {
      refuse(node, R"(a template has one origin; give "builtin", or "file", or both "name" and "source")");
    }

    using Origin = Manifest::Entry::Kind;
    Manifest::Entry entry;
    if (builtin != nullptr) entry = {.kind = Origin::builtin, .name = name(*builtin)};
    if (file != nullptr) entry = {.kind = Origin::file, .file = folder_ / name(*file)};
    if (label != nullptr) entry = {.kind = Origin::source, .name = name(*label)};
    for (const JsonNode& line : strings(node, "source")) entry.source.append(line.text).push_back('\n');
    for (const JsonNode& dir : strings(node, "include_dirs"))
      entry.options.include_dirs.push_back(folder_ / dir.text);
    for (const JsonNode& option : strings(node, "options"))
      entry.options.compiler_options.push_back(option.text);
    for (const JsonNode& line : objects(node, "specializations", R"([{"T": "bf16", "head_dim": [64, 128]}])"))
      entry.specializations.push_back(settings(line));
    if (node.find("specializations") == nullptr) entry.specializations.emplace_back();
    return entry;
  }

  [[nodiscard]] Settings settings(const JsonNode& line) const {
    Settings settings;
    for (const JsonNode& parameter : line.children) {
      // The name is stored beside each value, so without these limits memory would grow as their product.
      const Nodes values = one_or_many(parameter);
      if (parameter.field.size() > 256) refuse(parameter, "a parameter's name has at most 256 characters");
      if (values.empty() || values.size() > 64) {
        refuse(parameter, base::format("{} lists {} values; give 1 to 64, or leave it out to have them all",
                                       json_string(parameter.field), values.size()));
      }
      for (const JsonNode& value : values) {
        if (value.kind != Kind::string && value.kind != Kind::integer && value.kind != Kind::boolean) {
          refuse(value,
                 base::format("{} takes a whole number, true, false, a name in quotes, or a list of these",
                              json_string(parameter.field)));
        }
        settings.emplace_back(parameter.field, value.text);
      }
    }
    return settings;
  }

  const JsonDocument& document_;
  const fs::path& folder_;
};

}  // namespace

fs::path manifest_folder(const fs::path& file) {
  std::error_code no_working_folder;
  return fs::absolute(file, no_working_folder).parent_path();
}

Manifest read_manifest(const JsonDocument& document, const fs::path& folder) {
  return ManifestReader(document, folder).manifest();
}

}  // namespace jit

Manifest Manifest::read(const std::filesystem::path& file) {
  return parse(base::read_file(file, jit::most_manifest_bytes), file);
}

Manifest Manifest::parse(std::string_view text, const std::filesystem::path& file) {
  if (text.size() > jit::most_manifest_bytes) {
    base::fail(Errc::invalid_argument, "{}: it has {} bytes, and the limit is {}", file.native(), text.size(),
               jit::most_manifest_bytes);
  }
  return jit::read_manifest(jit::JsonDocument(text, file), jit::manifest_folder(file));
}

}  // namespace oncejit
