#include <sys/stat.h>

#include "cache/bundle_format.hpp"
#include "cache/cache_fixture.hpp"
#include "cache/entry_format.hpp"
#include "support/reseal.hpp"

namespace oncejit::test {

namespace {

struct BundleFixture : CacheFixture {
  std::filesystem::path bundle = scratch.path() / "kernels.bundle";
  CacheFixture deployed;

  BundleFixture() {
    for (const int head_dim : {64, 96, 128}) store().put(sample_binary(head_dim));
  }
  [[nodiscard]] bool serves(const Binary& binary) const {
    return deployed.store().find_bundled(binary.record.request.digest()).binary == binary;
  }
};

bool bundle_is_damaged(const std::string& bytes) try {
  cache::read_bundle(
      bytes.size(), [&](auto offset, auto size) { return bytes.substr(offset, size); }, [](auto&, auto) {});
  return false;
} catch (const Error& error) {
  return error.code() == Errc::damaged;
}

}  // namespace

TEST_CASE_METHOD(BundleFixture,
                 "bundled entries serve by digest, show as bundled, and outlast all but clear") {
  const auto packed = inspector().pack(bundle);
  CHECK(packed.keys.size() == 3);
  CHECK(packed.bytes == file_size(bundle));
  deployed.options.max_size = 2000;
  const Cache cache = deployed.inspector();
  CHECK(cache.unpack(bundle).keys == packed.keys);

  for (const int head_dim : {1, 2, 3}) deployed.store().put(sample_binary(head_dim));
  cache.prune({.max_size = 0});
  for (const int head_dim : {64, 96, 128}) CHECK(serves(sample_binary(head_dim)));
  CHECK(std::ranges::count_if(cache.list(), &CacheEntry::bundled) == 3);
  CHECK(cache.stats().bundled.entries == 3);
  CHECK(cache.verify().sound == 3);
  CHECK(cache.read(cache.resolve(key_of(sample_binary()).hex().substr(0, 8))) == sample_binary());

  CHECK(cache.clear().entries == 3);
  CHECK_FALSE(serves(sample_binary()));
}

TEST_CASE_METHOD(BundleFixture,
                 "the same entries pack to the same bytes, in whatever order they were stored") {
  inspector().pack(bundle);
  deployed.inspector().unpack(bundle);
  for (const int head_dim : {128, 64}) deployed.store().put(sample_binary(head_dim));
  CHECK(deployed.inspector().pack(scratch.path() / "again").superseded.empty());
  CHECK(contents_of(scratch.path() / "again") == contents_of(bundle));
}

TEST_CASE_METHOD(BundleFixture, "a bundle can be limited to given keys, all of which must be there") {
  const Key key = key_of(sample_binary(96));
  resize_file(file_of(sample_binary(64)), 0);
  CHECK(inspector().pack(bundle, std::vector{key, key}).keys == std::vector{key});
  CHECK_THROWS_WITH(inspector().pack(bundle, std::vector{key, key_of(sample_binary(1))}),
                    ContainsSubstring(key_of(sample_binary(1)).hex()));
  CHECK(deployed.inspector().unpack(bundle).keys == std::vector{key});
}

TEST_CASE_METHOD(BundleFixture, "of one request's binaries the newest is packed, and the others are named") {
  Binary newer = sample_binary();
  newer.record.request.toolchain.bytes[0] ^= 1;
  newer.record.created += std::chrono::seconds(1);
  store().put(newer);
  CHECK(inspector().pack(bundle).superseded == std::vector{key_of(sample_binary())});
  deployed.inspector().unpack(bundle);
  CHECK(serves(newer));
}

TEST_CASE_METHOD(BundleFixture, "a damaged entry stops packing, and the old bundle stays") {
  inspector().pack(bundle);
  const auto old = contents_of(bundle);
  const auto file = file_of(sample_binary(96));
  resize_file(file, GENERATE(10, 1000));
  CHECK_THROWS_WITH(inspector().pack(bundle), ContainsSubstring(file.native() + ": it is cut short"));
  CHECK(contents_of(bundle) == old);
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 2);
}

TEST_CASE_METHOD(BundleFixture, "packing replaces a bundle or an empty file, and nothing else") {
  base::write_file(bundle, "{}");
  CHECK_THROWS_WITH(inspector().pack(bundle), ContainsSubstring("it exists and is no bundle"));
  CHECK(contents_of(bundle) == "{}");
  base::write_file(bundle, "");
  CHECK(inspector().pack(bundle).keys.size() == 3);
  const auto smaller = inspector().pack(bundle, std::vector{key_of(sample_binary())});
  CHECK(file_size(bundle) == smaller.bytes);
}

TEST_CASE_METHOD(BundleFixture, "a bundle's path that cannot be used is refused by name") {
  const auto pipe = scratch.path() / "pipe";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  for (const auto& path : {pipe, dir, scratch.path() / "no folder" / "bundle"}) {
    CHECK_THROWS_WITH(inspector().pack(path), ContainsSubstring("cannot write " + path.native()));
    CHECK_THROWS_WITH(inspector().unpack(path), ContainsSubstring("cannot unpack " + path.native()));
  }
  CHECK(is_fifo(pipe));
}

TEST_CASE_METHOD(BundleFixture,
                 "nothing is installed from a bundle that is not whole or is of a later format") {
  inspector().pack(bundle);
  auto bytes = contents_of(bundle);
  std::string cause;
  SECTION("the last entry is damaged") {
    bytes[bytes.size() - 100] ^= 1;
    cause = "entry 3 of 3: its checksum is wrong";
  }
  SECTION("another kind of file") {
    bytes = "rope T=bf16 head_dim=128\n";
    cause = "not a whole bundle";
  }
  SECTION("a later format") {
    bytes[8] = 2;
    bytes = reseal(bytes);
    cause = "upgrade";
  }
  base::write_file(bundle, bytes);
  CHECK_THROWS_WITH(deployed.inspector().unpack(bundle), ContainsSubstring(cause));
  CHECK_FALSE(exists(deployed.dir));
}

TEST_CASE("every truncation, extension, flipped bit and reordering of a bundle is damage") {
  std::array binaries{Binary(), Binary{.record = {.request = {.target = "sm_90"}}}};
  std::ranges::sort(binaries, {}, [](const Binary& binary) { return binary.record.request.digest().bytes; });
  const auto make = [&](int first, int second) {
    return cache::bundle_index({.keys = {key_of(binaries[first]), key_of(binaries[second])}}) +
           cache::bundle_item(cache::encode_entry(binaries[first])) +
           cache::bundle_item(cache::encode_entry(binaries[second]));
  };
  const auto bytes = make(0, 1);
  REQUIRE_FALSE(bundle_is_damaged(bytes));
  CHECK(bundle_is_damaged(bytes + '\0'));
  CHECK(bundle_is_damaged(make(1, 0)));
  CHECK(bundle_is_damaged(make(0, 0)));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    CAPTURE(at);
    REQUIRE(bundle_is_damaged(bytes.substr(0, at)));
    for (int bit = 0; bit < 8; ++bit) {
      auto flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << bit));
      REQUIRE(bundle_is_damaged(flipped));
    }
  }
}

}  // namespace oncejit::test
