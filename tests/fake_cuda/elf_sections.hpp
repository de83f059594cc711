// The doubles read a binary on their own, so that they do not take oncejit's word for a kernel's parameters.
#pragma once

#include <elf.h>

#include <cstring>
#include <map>
#include <string>

namespace doubles {

template <class T>
T read_at(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

inline std::map<std::string, Elf64_Shdr> sections_of(const char* image) {
  const auto header = read_at<Elf64_Ehdr>(image);
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(image + header.e_shoff + (index * header.e_shentsize));
  };
  std::map<std::string, Elf64_Shdr> sections;
  for (std::size_t i = 0; i < header.e_shnum; ++i)
    sections[image + section(header.e_shstrndx).sh_offset + section(i).sh_name] = section(i);
  return sections;
}

}  // namespace doubles
