// Whatever the bytes, reading results of tuning either throws oncejit::Error or gives what encodes to them
// and can be used.
#include <cstdlib>

#include "cache/encoding.hpp"
#include "cache/tunings.hpp"

namespace cache = oncejit::cache;

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view bytes(data, size);
  try {
    const auto tunings = cache::decode_tunings(bytes);
    if (cache::encode_tunings(tunings) != bytes) std::abort();
    for (const auto& tuning : tunings) {
      if (tuning.winning_settings().size() < tuning.fixed_settings().size()) std::abort();
    }
  } catch (const oncejit::Error& error) {
    if (error.code() != oncejit::Errc::damaged && error.code() != cache::newer_format) std::abort();
  }
  return 0;
}
