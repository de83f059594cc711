// What an AMD code object says of its kernels, after LLVM's "User Guide for AMDGPU Backend".
#pragma once

#include <list>
#include <utility>
#include <variant>
#include <vector>

#include "fake_cuda/elf_sections.hpp"

namespace fake_hip {

struct KernelFacts {
  std::string symbol;
  std::vector<std::size_t> parameter_sizes;
  std::size_t static_bytes = 0;
  std::size_t most_threads = 0;
};

using Token = std::variant<std::size_t, std::string>;

/// The numbers and strings of a MessagePack document in order, without the lists and maps around them.
inline std::vector<Token> tokens_in(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const auto number = [&](std::size_t size) {
    std::size_t value = 0;
    for (const char byte : take(size)) value = (value << 8U) | static_cast<unsigned char>(byte);
    return value;
  };
  std::vector<Token> tokens;
  while (!bytes.empty()) {
    const std::size_t tag = number(1);
    if (tag < 0x80) tokens.emplace_back(tag);
    if (tag >= 0xa0 && tag < 0xc0) tokens.emplace_back(std::string(take(tag - 0xa0)));
    if (tag >= 0xcc && tag <= 0xcf) tokens.emplace_back(number(1U << (tag - 0xcc)));
    if (tag == 0xd9 || tag == 0xda) tokens.emplace_back(std::string(take(number(tag - 0xd8))));
    if (tag == 0xdc || tag == 0xde) take(2);
  }
  return tokens;
}

/// Keys are sorted, so `.symbol` follows all else that is read here.
inline std::list<KernelFacts> kernels_in(const char* image) {
  const char* const note = image + doubles::sections_of(image).at(".note").sh_offset;
  const auto head = doubles::read_at<Elf64_Nhdr>(note);
  const auto tokens = tokens_in({note + sizeof head + sizeof "AMDGPU\0", head.n_descsz});
  std::list<KernelFacts> kernels;
  KernelFacts next;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const auto is = [&](const char* key) { return tokens[i] == Token(key); };
    const Token& value = tokens[i + 1];
    if (is(".size")) next.parameter_sizes.push_back(std::get<0>(value));
    if (is(".value_kind") && std::get<1>(value).starts_with("hidden_")) next.parameter_sizes.pop_back();
    if (is(".group_segment_fixed_size")) next.static_bytes = std::get<0>(value);
    if (is(".max_flat_workgroup_size")) next.most_threads = std::get<0>(value);
    if (is(".name")) next.symbol = std::get<1>(value);
    if (is(".symbol")) kernels.push_back(std::exchange(next, {}));
  }
  return kernels;
}

}  // namespace fake_hip
