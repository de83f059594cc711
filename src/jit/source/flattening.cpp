// The files of a `SourceTree` as the compiler gets them, and the way back from its log to the user's files.
#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "jit/source/source_tree.hpp"

namespace oncejit::jit {
namespace {

/// Stands in for `#pragma once` where the compiler gets one file twice.
std::string guard_of(std::size_t unit) { return base::format("ONCEJIT_ONCE_{}", unit); }

std::string_view fix_for_missing_header(std::string_view name, bool from_vendors_header) {
  if (from_vendors_header) {
    return "install it beside the compiler, as the wheel nvidia-cuda-cccl does, or give both its folder and "
           "that of this header as include folders";
  }
  constexpr std::array vendor_prefixes{"cuda_", "cuda/", "cuda.h", "cub/", "cooperative_groups",
                                       "mma.h", "hip/"};
  if (std::ranges::any_of(vendor_prefixes, [&](const char* prefix) { return name.starts_with(prefix); })) {
    return "the emulator has no vendor headers, and a GPU has only those installed with its compiler (CUB "
           "and libcu++ are in the wheel nvidia-cuda-cccl). Use f16, bf16 and the rest of the prelude, "
           "<oncejit/device.cuh>, which serves every target";
  }
  return "add its folder to the include folders. Kernels have no host headers: math functions need none, and "
         "<oncejit/device.cuh> has the fixed-width types, INFINITY and NAN";
}

}  // namespace

std::string SourceTree::flat_name(std::size_t unit) const {
  std::string stem = std::filesystem::path(units_[unit].file.name).stem().native().substr(0, 64);
  std::ranges::replace_if(stem, [](char letter) { return !is_word_letter(letter); }, '_');
  return base::format("{}.{}.{}", stem, unit, unit == 0 ? "cu" : "cuh");
}

std::string SourceTree::rewritten(const Unit& unit, const IncludeSite& site) const {
  if (site.once) return unit.twin ? "#define " + guard_of(*unit.twin) : "#pragma once";
  const Directive& directive = site.directive;
  if (is_declaration(directive)) return "";
  std::string refusal = site.refusal;
  if (refusal.empty() && site.by_macro) return "#include " + directive.rest;
  if (refusal.empty() && directive.name == "include" && !site.references[0].unit) {
    const bool is_vendors = &unit >= units_.data() + first_vendor_unit_.value_or(units_.size());
    refusal = base::format("cannot find {}; {}", directive.rest,
                           fix_for_missing_header(site.references[0].name, is_vendors));
  }
  if (!refusal.empty()) {
    // A conditional stays one, and a macro matters only where it is used. Calling an undefined name fails an
    // `#if`, and the compiler shows the line.
    const std::string failure = base::format("oncejit_refuses(\"{}\")", refusal);
    if (directive.name.ends_with("if")) return base::format("#{} {}", directive.name, failure);
    if (directive.name == "define") {
      const auto name = leading_word(directive.rest);
      const bool takes_arguments = std::string_view(directive.rest).substr(name.size()).starts_with('(');
      return base::format("#define {}{} {}", name, takes_arguments ? "(...)" : "", failure);
    }
    return "#error oncejit: " + refusal;
  }

  std::string text = base::format("#{} ", directive.name);
  std::size_t copied = 0;
  for (const auto& reference : site.references) {
    text.append(directive.rest, copied, reference.begin - copied);
    text += base::format("\"{}\"", reference.unit ? flat_name(*reference.unit) : "oncejit-absent-header");
    copied = reference.begin + reference.name.size() + 2;
  }
  return text.append(directive.rest, copied);
}

std::map<std::string, std::string> SourceTree::macro_forwarders() const {
  std::map<std::string, std::string> forwarders;
  for (const auto& unit : units_) {
    for (const auto& site : unit.sites) {
      for (const auto& reference : site.references) {
        if (!site.by_macro || !reference.unit) continue;
        const std::string text = base::format("#include \"{}\"\n", flat_name(*reference.unit));
        std::string& known = forwarders.try_emplace(reference.name, text).first->second;
        if (known != text) known = base::format("#error oncejit: {}\n", macro_include_refusal);
      }
    }
  }
  return forwarders;
}

std::vector<MemoryFile> SourceTree::flattened() const {
  std::vector<MemoryFile> files;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    const std::string_view text = units_[unit].file.text;
    const auto twin = units_[unit].twin;
    std::string flat = twin ? base::format("#ifndef {}\n#line 1\n", guard_of(*twin)) : "";
    if (unit == 0) {
      for (const auto header : implied_)
        flat += base::format("#include \"{}\"\n#line 1\n", flat_name(header));
    }
    std::size_t copied = 0;
    for (const auto& site : units_[unit].sites) {
      flat.append(text.substr(copied, site.directive.begin - copied));
      flat.append(rewritten(units_[unit], site)).append(line_padding(text, site.directive));
      copied = site.directive.end;
    }
    flat.append(text.substr(copied));
    if (twin && text.find(R"(_Pragma("once"))") != std::string_view::npos)
      flat += "\n#define " + guard_of(*twin);
    if (twin) flat += "\n#endif";
    // GCC's `#pragma once` takes two files with the same bytes for one.
    flat.append(base::format("\n// {}\n", unit));
    files.push_back({flat_name(unit), std::move(flat)});
  }
  for (const auto& [name, text] : macro_forwarders()) files.push_back({name, text});
  return files;
}

bool SourceTree::asks_for_a_header() const {
  const auto asks = [](const IncludeSite& site) {
    return site.directive.name != "include" &&
           std::ranges::any_of(site.references, [](const Reference& each) { return each.unit.has_value(); });
  };
  return std::ranges::any_of(units_, [&](const auto& unit) { return std::ranges::any_of(unit.sites, asks); });
}

std::string SourceTree::with_real_paths(std::string_view log) const {
  std::map<std::string, std::string, std::less<>> paths;
  for (std::size_t unit = 0; unit < units_.size(); ++unit)
    paths.emplace(flat_name(unit), units_[unit].origin.path);

  std::string text;
  while (!log.empty()) {
    const auto size =
        static_cast<std::size_t>(std::ranges::find_if_not(log, is_file_name_letter) - log.begin());
    const auto piece = log.substr(0, std::max<std::size_t>(size, 1));
    const auto path = paths.find(piece.substr(piece.rfind('/') + 1));
    text += path == paths.end() ? piece : path->second;
    log.remove_prefix(piece.size());
  }
  return text;
}

std::string SourceTree::refused_macros_in(std::string_view log) const {
  std::string lines;
  for (const auto& unit : units_) {
    for (const auto& site : unit.sites) {
      const auto name = leading_word(site.directive.rest);
      if (site.directive.name != "define" || site.refusal.empty() || log.find(name) == std::string_view::npos)
        continue;
      lines +=
          base::format("\n{}:{}: {}: {}", unit.origin.path.native(), site.directive.line, name, site.refusal);
    }
  }
  return lines;
}

}  // namespace oncejit::jit
