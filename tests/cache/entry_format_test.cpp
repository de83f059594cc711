#include "cache/entry_format.hpp"

#include "cache/cache_fixture.hpp"
#include "cache/encoding.hpp"
#include "support/reseal.hpp"

namespace oncejit::test {

namespace {

std::optional<Errc> entry_error(std::string_view bytes) try {
  cache::decode_entry(bytes);
  return std::nullopt;
} catch (const Error& error) {
  return error.code();
}

}  // namespace

TEST_CASE("any binary comes back from its entry unchanged, and its record from the entry's start") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    const Binary binary = random_binary(random);
    const auto bytes = cache::encode_entry(binary);
    REQUIRE(cache::decode_entry(bytes) == binary);
    const auto needed = cache::record_size(bytes.substr(0, cache::frame_head_size));
    REQUIRE(cache::decode_record(bytes.substr(0, needed)) == binary.record);
  }
}

TEST_CASE("every truncation, extension and flipped bit of an entry is damage") {
  auto bytes = cache::encode_entry(sample_binary(128, "rope", 16));
  CHECK(entry_error(bytes + '\0') == Errc::damaged);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    CAPTURE(at);
    REQUIRE(entry_error(bytes.substr(0, at)) == Errc::damaged);
    for (int bit = 0; bit < 8; ++bit) {
      auto flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << bit));
      REQUIRE(entry_error(flipped) == Errc::damaged);
    }
  }
}

TEST_CASE("one entry's record with another's code is damage") {
  const auto first = cache::encode_entry(sample_binary(64));
  const auto second = cache::encode_entry(sample_binary(128));
  CHECK_THROWS_WITH(cache::decode_entry(first.substr(0, cache::record_size(first)) +
                                        second.substr(cache::record_size(second))),
                    ContainsSubstring("belongs to another entry"));
}

TEST_CASE("a count that the entry's bytes cannot hold is refused, even with a right checksum") {
  auto bytes = cache::encode_entry(sample_binary());
  bytes.replace(cache::record_size(bytes) + cache::frame_head_size + sizeof(Hash), 4, 4, '\xff');
  CHECK(entry_error(reseal(bytes)) == Errc::damaged);
}

TEST_CASE("a later version, or a reason that a later release added, is not damage") {
  auto bytes = cache::encode_entry(sample_binary());
  bytes[8] = 2;
  CHECK(entry_error(reseal(bytes)) == cache::newer_format);
  Binary binary = sample_binary();
  binary.record.why.reason = static_cast<Reason>(reason_names.size());
  CHECK(entry_error(cache::encode_entry(binary)) == cache::newer_format);
}

TEST_CASE("an entry keeps the template's text always, and headers' texts while they fit") {
  const std::size_t template_size = GENERATE(std::size_t{100}, cache::max_source_text + 1);
  Binary binary = sample_binary();
  set_source(binary, "rope.cu", std::string(template_size, 't'));
  set_source(binary, "huge.h", std::string(cache::max_source_text, 'h'));
  set_source(binary, "small.h", "small");
  const Binary stored = cache::decode_entry(cache::encode_entry(binary));

  binary.sources[2].text.clear();
  if (template_size > cache::max_source_text) binary.sources[1].text = binary.sources[3].text = "";
  CHECK(stored == binary);
}

}  // namespace oncejit::test
