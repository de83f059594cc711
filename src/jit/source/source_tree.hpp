// A template and every header that it could include, read once. The key is made from these bytes and the
// compiler is given these bytes, so the two cannot disagree.
//
// Conditionals are not evaluated: a header is read if any include names it. An include that cannot be
// followed becomes an `#error`, so it matters only if the compiler reaches it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/kernel.hpp>

#include "jit/compilers/compiler.hpp"
#include "jit/source/header_macros.hpp"
#include "jit/source/include_site.hpp"
#include "jit/source/kernel_heads.hpp"

namespace oncejit::jit {

inline constexpr std::size_t most_source_bytes = std::size_t{4} << 20U;  // in one file

/// Where a file came from, and so where its `#include "..."` looks first.
struct Origin {
  enum class Kind : std::uint8_t { file, builtin, string };

  Kind kind = Kind::string;
  std::filesystem::path path;  // for a built-in, its name in kernel_sources/; for a string, only a label

  bool operator==(const Origin&) const = default;
};

class SourceTree {
 public:
  /// `root` is the template's clean text and the name that the compiler knows it by. Headers are looked for
  /// beside their includer, in the prelude and in the options' folders. `implied_headers` come before the
  /// root.
  SourceTree(MemoryFile root, Origin origin, const TemplateOptions& options,
             const std::vector<std::string>& implied_headers);

  /// Follows the includes that are still open into the vendor's folders. The digest cannot know what the
  /// vendor's headers include, so they see of the user's files only those that the user's include as
  /// `<name>`.
  void add_vendor_headers(const std::vector<std::filesystem::path>& dirs);

  /// Covers the template, the user's headers and which file each include names. No path goes into it.
  [[nodiscard]] Hash hash() const { return hash_; }
  /// The same for the vendor's headers. It does not change with the user's text.
  [[nodiscard]] Hash vendor_hash() const;

  /// Checks the kernels against their declarations, whichever file defines them.
  void check_kernels(const Declarations& declarations) const;

  /// The template and the user's headers.
  [[nodiscard]] std::vector<SourceFile> files() const;

  /// The files for the compiler, the root first, with each include naming one of them.
  [[nodiscard]] std::vector<MemoryFile> flattened() const;
  /// Whether a `__has_include` names a header that was found.
  [[nodiscard]] bool asks_for_a_header() const;

  /// A compiler's log with the flattened names turned back into the user's paths.
  [[nodiscard]] std::string with_real_paths(std::string_view log) const;
  /// A line for each refused macro that a log names: NVRTC shows a macro's use, but not its definition.
  [[nodiscard]] std::string refused_macros_in(std::string_view log) const;

 private:
  struct Unit {
    SourceFile file;
    Origin origin;
    int depth = 0;
    std::vector<IncludeSite> sites;
    std::vector<KernelHead> kernels;
    /// Links in several folders make several units of one file, since each has its own neighbours. Each of
    /// them then names the first.
    std::optional<std::size_t> twin;
  };

  void add_unit(std::string name, std::string text, Origin origin, int depth);
  template <class Find>
  void follow_references(const Find& find);
  void list_macro_references(IncludeSite& site) const;
  std::optional<std::size_t> find_own(const Reference& reference, std::size_t includer);
  std::optional<std::size_t> find_beside(const Reference& reference, std::size_t includer);
  std::optional<std::size_t> find_in(const std::vector<std::filesystem::path>& dirs, const std::string& name,
                                     int depth);
  std::optional<std::size_t> open(const Origin& origin, const std::string& name, int depth);
  [[nodiscard]] std::string flat_name(std::size_t unit) const;
  [[nodiscard]] std::string rewritten(const Unit& unit, const IncludeSite& site) const;
  /// For each name that a macro could include, a file of that name that includes the real one.
  [[nodiscard]] std::map<std::string, std::string> macro_forwarders() const;

  std::vector<std::filesystem::path> include_dirs_;
  std::vector<Unit> units_;
  std::vector<std::size_t> implied_;
  std::optional<std::size_t> first_vendor_unit_;
  std::map<std::string, std::optional<std::size_t>> seen_;  // by each path tried, real path and real folder
  HeaderMacros macros_;
  std::size_t total_bytes_ = 0;
  Hash hash_;
};

}  // namespace oncejit::jit
