// What a cubin says of its kernels.
#include "fake_cuda/elf_sections.hpp"
#include "fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

using doubles::read_at;

/// `info` is a list of a format byte, an attribute byte and 16 bits: the value, or with format 4 its size.
std::vector<std::size_t> parameter_sizes(std::string_view info) {
  constexpr char parameter_attribute = 0x17;
  std::vector<std::size_t> sizes;
  while (!info.empty()) {
    if (info[1] == parameter_attribute) {
      const std::size_t ordinal = read_at<std::uint16_t>(&info[8]);
      sizes.resize(std::max(sizes.size(), ordinal + 1));
      sizes[ordinal] = read_at<std::uint32_t>(&info[12]) >> 18U;
    }
    info.remove_prefix(4 + (info[0] == 4 ? read_at<std::uint16_t>(&info[2]) : 0));
  }
  return sizes;
}

}  // namespace

Cubin read_cubin(const char* image) {
  need(std::strncmp(image, ELFMAG, SELFMAG) == 0, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  const auto header = read_at<Elf64_Ehdr>(image);
  need(header.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE);
  auto sections = doubles::sections_of(image);
  const auto content = [&](const Elf64_Shdr& of) {
    return std::string_view(image + of.sh_offset, of.sh_size);
  };

  const unsigned shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
  Cubin cubin{.architecture = static_cast<int>((header.e_flags >> shift) & 0xffU), .toolkit_major = 12};
  const auto toolkit = content(sections[".note.nv.tkinfo"]);
  if (const auto release = toolkit.find("release "); release != std::string_view::npos)
    cubin.toolkit_major = std::stoi(std::string(toolkit.substr(release + 8)));

  for (const auto& [name, info] : sections) {
    if (!name.starts_with(".nv.info.")) continue;
    const std::string symbol = name.substr(9);
    // From sm_90 on, the section also holds the kibibyte that the system reserves.
    const int reserved = cubin.architecture >= 90 ? 1024 : 0;
    const int static_bytes =
        std::max(0, static_cast<int>(sections[".nv.shared." + symbol].sh_size) - reserved);
    cubin.functions.push_back(
        {symbol, parameter_sizes(content(info)), static_bytes, (48 * 1024) - static_bytes});
  }
  return cubin;
}

}  // namespace fake_cuda
