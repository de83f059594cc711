// Whatever the bytes, reading an entry or a history either throws oncejit::Error or gives what encodes to
// them.
#include <cstdlib>

#include "../support/reseal.hpp"
#include "cache/entry_format.hpp"

namespace cache = oncejit::cache;

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (size > cache::max_source_text) return -1;  // a larger entry may lose texts when it is encoded again
  const std::string input(data, size);
  for (const auto& bytes : {input, oncejit::test::reseal(input)}) {
    try {
      const bool is_history = bytes.starts_with("OJRECENT");
      const auto again = is_history ? cache::encode_history(cache::decode_history(bytes))
                                    : cache::encode_entry(cache::decode_entry(bytes));
      if (again != bytes) std::abort();
    } catch (const oncejit::Error& error) {
      if (error.code() != oncejit::Errc::damaged && error.code() != cache::newer_format) std::abort();
    }
  }
  return 0;
}
