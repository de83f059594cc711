#pragma once

#include <string>
#include <vector>

#include <oncejit/kernel.hpp>

#include "jit/compilers/compiler.hpp"
#include "jit/source/declarations.hpp"
#include "jit/source/source_tree.hpp"

namespace oncejit::jit {

/// A template as it was read: all that is needed to name its binaries and to build them. It never changes.
class Recipe {
 public:
  Recipe(std::string name, std::string_view text, const Origin& origin, const TemplateOptions& options);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] const TemplateOptions& options() const { return options_; }  // with absolute folders
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const Declarations& declarations() const { return declarations_; }
  [[nodiscard]] const SourceTree& sources() const { return sources_; }

  /// The request for one binary, all but its toolchain.
  [[nodiscard]] Request request(const Settings& settings, const Target& target) const {
    return {.sources = sources_.hash(),
            .parameters = settings,
            .options = options_.compiler_options,
            .target = target.name()};
  }

 private:
  std::string name_;
  Origin origin_;
  TemplateOptions options_;
  std::string text_;
  Declarations declarations_;
  SourceTree sources_;
};

/// A recipe with one compiler's headers read too.
class Build {
 public:
  Build(const Recipe& recipe, Compiler& compiler);

  /// The part of the key that the digest leaves out. The vendor's headers count with its compiler, so that a
  /// bundle made from them serves a machine that has neither.
  [[nodiscard]] const Hash& toolchain_hash() const { return toolchain_hash_; }
  [[nodiscard]] const Toolchain& toolchain() const { return compiler_.toolchain(); }

  struct Product {
    Binary binary;
    std::string warnings;
  };
  /// Runs the compiler for `record.request`. The diagnostics of an `Errc::compile_failed` name the user's
  /// files.
  [[nodiscard]] Product compile(const Record& record) const;

 private:
  const Recipe& recipe_;
  Compiler& compiler_;
  SourceTree sources_;
  Hash toolchain_hash_;
};

/// `rope<T=bf16 head_dim=128>`
std::string describe(std::string_view name, const Settings& settings);
/// `rope<T=bf16 head_dim=128> -DFAST=1 for sm_90`
std::string describe(const Record& record);

}  // namespace oncejit::jit
