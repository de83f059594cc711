#include "jit/compilers/elf.hpp"

#include <elf.h>
#include <fcntl.h>

#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"

namespace oncejit::jit {
namespace {

std::string_view slice(std::string_view bytes, std::size_t offset, std::size_t size) {
  return offset > bytes.size() ? std::string_view() : bytes.substr(offset, size);
}

/// The `index`-th struct of a table at `offset`; all zeros where the bytes end before it does.
template <class Struct>
Struct struct_at(std::string_view bytes, std::size_t offset, std::size_t index = 0) {
  Struct value{};
  const auto part = slice(bytes, offset + (index * sizeof value), sizeof value);
  if (part.size() == sizeof value) std::memcpy(&value, part.data(), sizeof value);
  return value;
}

bool is_elf64(const Elf64_Ehdr& header) {
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64;
}

std::optional<std::string> build_id_among(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (std::size_t offset = 0; offset < notes.size();) {
    const auto note = struct_at<Elf64_Nhdr>(notes, offset);
    const std::size_t content = aligned(offset + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && slice(notes, offset + sizeof note, 3) == "GNU") {
      std::string id;
      for (const char byte : slice(notes, content, note.n_descsz)) {
        id += base::format("{:02x}", static_cast<unsigned char>(byte));
      }
      return id;
    }
    offset = aligned(content + note.n_descsz);
  }
  return std::nullopt;
}

/// Calls `visit(name, type, bytes)` for each symbol that has bytes in the image.
void for_each_symbol(std::string_view image, const auto& visit) {
  const auto header = struct_at<Elf64_Ehdr>(image, 0);
  if (!is_elf64(header)) return;
  const auto section = [&](std::size_t index) { return struct_at<Elf64_Shdr>(image, header.e_shoff, index); };
  const auto content = [&](const Elf64_Shdr& of) { return slice(image, of.sh_offset, of.sh_size); };

  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto table = section(i);
    if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
    const auto symbols = content(table);
    const auto names = content(section(table.sh_link));
    for (std::size_t k = 0; k < symbols.size() / sizeof(Elf64_Sym); ++k) {
      const auto symbol = struct_at<Elf64_Sym>(symbols, 0, k);
      const auto home = section(symbol.st_shndx);
      if (home.sh_type == SHT_NOBITS) continue;
      const auto rest = slice(names, symbol.st_name, names.size());
      visit(rest.substr(0, rest.find('\0')), ELF64_ST_TYPE(symbol.st_info),
            slice(content(home), symbol.st_value - home.sh_addr, symbol.st_size));
    }
  }
}

}  // namespace

std::optional<std::string> build_id(const std::filesystem::path& file) {
  constexpr std::size_t most_note_bytes = 65536;
  const auto opened = base::File::open(file, O_RDONLY);
  if (!opened) return std::nullopt;
  const auto header = struct_at<Elf64_Ehdr>(opened.read(0, sizeof(Elf64_Ehdr)), 0);
  if (!is_elf64(header)) return std::nullopt;
  // Not by segments: the tool that repairs wheels may move the note and leave its segment behind.
  const std::string sections = opened.read(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = struct_at<Elf64_Shdr>(sections, 0, i);
    if (section.sh_type != SHT_NOTE || section.sh_size > most_note_bytes) continue;
    auto id =
        build_id_among(opened.read(section.sh_offset, section.sh_size), section.sh_addralign == 8 ? 8 : 4);
    if (id) return id;
  }
  return std::nullopt;
}

std::optional<std::string_view> symbol_bytes(std::string_view image, std::string_view name) {
  std::optional<std::string_view> found;
  for_each_symbol(image, [&](std::string_view each, int /*type*/, std::string_view bytes) {
    if (!found && each == name) found = bytes;
  });
  return found;
}

std::map<std::string_view, std::string_view> functions_in(std::string_view image) {
  std::map<std::string_view, std::string_view> functions;
  for_each_symbol(image, [&](std::string_view name, int type, std::string_view bytes) {
    if (type == STT_FUNC) functions.emplace(name, bytes);
  });
  return functions;
}

}  // namespace oncejit::jit
