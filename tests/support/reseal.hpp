#pragma once

#include <string>

#include "cache/encoding.hpp"
#include "cache/hasher.hpp"

namespace oncejit::test {

/// Makes the checksums of edited entries and bundles right again, so that a reader gets past them to the
/// edit.
inline std::string reseal(std::string bytes) {
  std::string last_checksum;
  for (auto start = bytes.find("OJ");
       start != std::string::npos && start + cache::frame_head_size <= bytes.size();) {
    const auto magic = bytes.substr(start, 8);
    const auto size = cache::frame_size(magic, std::string_view(bytes).substr(start));
    const bool fits = size <= bytes.size() - start;
    if (fits) {
      if (magic == "OJBINARY")
        bytes.replace(start + cache::frame_head_size, last_checksum.size(), last_checksum);
      last_checksum =
          cache::Writer::encode(cache::hash_of(std::string_view(bytes).substr(start, size - sizeof(Hash))));
      bytes.replace(start + size - sizeof(Hash), sizeof(Hash), last_checksum);
    }
    start = bytes.find("OJ", start + (fits ? size : 1));
  }
  return bytes;
}

}  // namespace oncejit::test
