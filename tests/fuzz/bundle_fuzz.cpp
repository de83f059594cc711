// Whatever the bytes, reading a bundle either throws oncejit::Error or gives entries that pack to them.
#include <cstdlib>

#include "../support/reseal.hpp"
#include "cache/bundle_format.hpp"

namespace cache = oncejit::cache;

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string input(data, size);
  for (const auto& bytes : {input, oncejit::test::reseal(input)}) {
    try {
      std::string items;
      const auto index = cache::read_bundle(
          bytes.size(), [&](std::uint64_t offset, std::size_t count) { return bytes.substr(offset, count); },
          [&](const oncejit::Digest&, std::string_view entry) { items += cache::bundle_item(entry); });
      if (cache::bundle_index(index) + items != bytes) std::abort();
    } catch (const oncejit::Error& error) {
      if (error.code() != oncejit::Errc::damaged && error.code() != cache::newer_format) std::abort();
    }
  }
  return 0;
}
