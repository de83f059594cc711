#include "jit/compilers/hiprtc_files.hpp"

#include <elf.h>
#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/library.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/compilers/search.hpp"

namespace oncejit::jit {
namespace {

namespace fs = std::filesystem;

/// One of ROCm's libraries. They have no build id, and together they are too large to read at each start.
class RocmLibrary {
 public:
  explicit RocmLibrary(const fs::path& path) : file_(base::File::open(path, O_RDONLY)) {
    std::error_code irregular;
    const std::size_t size = fs::file_size(path, irregular);
    const auto header = file_ && !irregular ? table<Elf64_Ehdr>(0, 1) : std::vector<Elf64_Ehdr>();
    if (!header.empty() && std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) == 0 && header[0].e_shoff < size) {
      sections_ = table<Elf64_Shdr>(header[0].e_shoff, header[0].e_shnum);
    }
    const auto is_cut_short = [&](const Elf64_Shdr& section) {
      return section.sh_type != SHT_NOBITS &&
             (section.sh_offset > size || section.sh_size > size - section.sh_offset);
    };
    if (sections_.empty() || std::ranges::any_of(sections_, is_cut_short)) {
      base::fail(Errc::unavailable,
                 "{} is not a readable library; set ONCEJIT_HIPRTC to the libhiprtc.so of a complete ROCm, "
                 "or unset it",
                 path.native());
    }
  }

  /// Adds the size of each loaded section, and samples spread over the code: calls hold distances, so a
  /// change that moves any function shows all over. Constants stay out, because conda writes its prefix into
  /// them.
  void fingerprint(cache::Hasher& hasher) const {
    constexpr std::size_t samples = 32;
    constexpr std::size_t sample_bytes = 1024;
    for (const auto& section : sections_) {
      if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0) continue;
      hasher.add(section.sh_size);
      if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
      const std::size_t step = std::max(sample_bytes, section.sh_size / samples);
      for (std::size_t offset = 0; offset < section.sh_size; offset += step) {
        hasher.add(file_.read(section.sh_offset + offset, std::min(sample_bytes, section.sh_size - offset)));
      }
    }
  }

  /// The names of the libraries that it links.
  [[nodiscard]] std::vector<std::string> needed() const {
    std::vector<std::string> names;
    for (const auto& section : sections_) {
      if (section.sh_type != SHT_DYNAMIC || section.sh_link >= sections_.size()) continue;
      for (const auto& entry : table<Elf64_Dyn>(section.sh_offset, section.sh_size / sizeof(Elf64_Dyn))) {
        if (entry.d_tag != DT_NEEDED) continue;
        const std::string text =
            file_.read(sections_[section.sh_link].sh_offset + entry.d_un.d_val, NAME_MAX);
        names.push_back(text.substr(0, text.find('\0')));
      }
    }
    return names;
  }

 private:
  template <class Row>
  [[nodiscard]] std::vector<Row> table(std::size_t offset, std::size_t count) const {
    const std::string bytes = file_.read(offset, count * sizeof(Row));
    std::vector<Row> rows(bytes.size() / sizeof(Row));
    if (!rows.empty()) std::memcpy(rows.data(), bytes.data(), rows.size() * sizeof(Row));
    return rows;
  }

  base::File file_;
  std::vector<Elf64_Shdr> sections_;
};

/// The first of `names` in the folder of `library`.
std::optional<fs::path> library_beside(const fs::path& library,
                                       std::initializer_list<std::string_view> names) {
  for (const auto name : names) {
    if (std::error_code missing; fs::exists(library.parent_path() / name, missing))
      return library.parent_path() / name;
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_rocm_library(std::string_view stem) {
  const std::string plain = base::format("{}.so", stem);  // as PyTorch's wheels name them
  const std::string newer = plain + ".7";
  const std::string older = plain + ".6";
  for (const auto& sibling :
       {base::loaded_library("libamdhip64"), std::optional<fs::path>(base::environment("ONCEJIT_HIPRTC"))}) {
    if (!sibling) continue;
    if (auto found = library_beside(*sibling, {newer, older, plain})) return found;
  }
  return find_library({.file_names = {newer, older},
                       .prefix_variables = {"ROCM_PATH", "HIP_PATH"},
                       .prefixes = {ONCEJIT_ROCM_PREFIX, "/opt/rocm"}});
}

HiprtcFiles find_hiprtc_files(const fs::path& file) {
  const auto found = !file.empty() ? file : find_rocm_library("libhiprtc");
  if (!found) {
    base::fail(Errc::unavailable,
               "HIPRTC is not installed; install ROCm (6 or later) or conda-forge's hip-runtime-amd and set "
               "ROCM_PATH, "
               "or set ONCEJIT_HIPRTC to a libhiprtc.so");
  }
  cache::Hasher content;
  RocmLibrary(*found).fingerprint(content);
  const fs::path hiprtc = fs::canonical(*found);

  const auto comgr = library_beside(hiprtc, {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"});
  if (!comgr) {
    base::fail(Errc::unavailable, "{} has no libamd_comgr.so beside it; install the comgr of the same ROCm",
               hiprtc.native());
  }
  const RocmLibrary compiler(*comgr);
  compiler.fingerprint(content);
  // AMD builds LLVM into comgr. Other distributions link it, and update it on its own.
  for (const auto& name : compiler.needed()) {
    if (!name.starts_with("libLLVM") && !name.starts_with("libclang")) continue;
    if (const auto llvm = library_beside(hiprtc, {name})) RocmLibrary(*llvm).fingerprint(content);
  }
  // This one is the text of the header that every compile includes, so all of it counts.
  constexpr std::size_t most_builtins_bytes = 64 << 20;
  if (const auto builtins = library_beside(hiprtc, {"libhiprtc-builtins.so.7", "libhiprtc-builtins.so.6"})) {
    content.add(cache::hash_of(base::read_file(*builtins, most_builtins_bytes)));
  }
  return {.hiprtc = hiprtc, .comgr = *comgr, .content = content.finish()};
}

}  // namespace oncejit::jit
