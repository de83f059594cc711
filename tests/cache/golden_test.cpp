// Users' caches and bundles must open in every later release, so these values never change. They were made
// from the grammar with Python's struct and hashlib.blake2b, without oncejit.
#include "cache/cache_fixture.hpp"
#include "cache/entry_format.hpp"
#include "cache/hasher.hpp"

namespace oncejit::test {
namespace {

constexpr std::string_view golden_digest = "8e6bfd8f695d9dd08dcd03066fa0d0c18a8ff7fd6b2e2f152173eb3a107a0dd9";
constexpr std::string_view golden_key = "ff365d13d19d4225c66d50078d8ff94712f2ccf87c00452a7d2c40e279143ad6";
constexpr std::string_view golden_entry =
    "4f4a5245434f524401000000d700000004000000726f70650a0000004e565254432031332e304407e473811e9f06e417b129"
    "39d069ce76a0e2091aff57a27d4f8efd18d90328020000000100000054040000006266313608000000686561645f64696d03"
    "00000031323801000000060000002d444641535405000000736d5f39305b81713d1d67244611975ca6d94d5441813f8c28fd"
    "6816b504cb567ff9d942c70110000000686561645f64696d206368616e6765640145ef34175d606211efeff632ae5453e1fb"
    "e0a98ef67fd9c754f1b400441aa2cfc06878040000000000f153650000000020ecd0e8f6d644fe5faee01eba943784849929"
    "1e54ebcfcb473dffb9076c774a4f4a42494e41525901000000aa00000020ecd0e8f6d644fe5faee01eba9437848499291e54"
    "ebcfcb473dffb9076c774a0100000004000000726f7065070000005f5a34726f706502000000010101010200000000000018"
    "000000010000000900000072656769737465727320000000000000000100000007000000726f70652e6375b2cf2360422d32"
    "610ed5e94cf42b694ce2454ccf4a90b91927d508d4ddf8210a0400000074657874050000007f454c460003000000707478da"
    "8ead403a15fe42083fdad2b75999f043d5f4616b5a000f8442722e5341e617";
constexpr std::string_view golden_bundle_before_entry =
    "4f4a42554e444c45010000002400000001000000ff365d13d19d4225c66d50078d8ff94712f2ccf87c00452a7d2c40e27914"
    "3ad6d0ecdb294dc68df4862de80960574a65a1c71f28fca28d4849835e0a3fa6bb86e1010000";

std::string bytes_from_hex(std::string_view hex) {
  std::string bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16));
  return bytes;
}

Binary golden_binary() {
  using cache::hash_of;
  const Request request{
      hash_of("sources"), {{"T", "bf16"}, {"head_dim", "128"}}, {"-DFAST"}, "sm_90", hash_of("toolchain")};
  const Record record{"rope",
                      "NVRTC 13.0",
                      request,
                      {Reason::parameter, "head_dim changed", Key{hash_of("nearest")}},
                      std::chrono::milliseconds(75),
                      std::chrono::sys_seconds(std::chrono::seconds(1'700'000'000))};
  const EntryPoint entry_point{
      "rope", "_Z4rope", {{true, true, bf16, 2}, {false, false, std::nullopt, 24}}, {{"registers", 32}}};
  return {record, {entry_point}, {{"rope.cu", hash_of("text"), "text"}}, std::string("\177ELF\0", 5), "ptx"};
}

}  // namespace

TEST_CASE("the key recipe agrees with an independent BLAKE2b") {
  CHECK(golden_binary().record.request.digest().hex() == golden_digest);
  CHECK(key_of(golden_binary()).hex() == golden_key);
}

TEST_CASE_METHOD(CacheFixture, "an entry of format 1 is written as specified and found where it was stored") {
  CHECK(cache::encode_entry(golden_binary()) == bytes_from_hex(golden_entry));
  const auto shard = dir / "oncejit-v1/entries" / golden_key.substr(0, 2);
  std::filesystem::create_directories(shard);
  base::write_file(shard / golden_key, bytes_from_hex(golden_entry));
  options.shared = true;  // whatever the umask made of these files
  CHECK(store().find(key_of(golden_binary())).binary == golden_binary());
}

TEST_CASE_METHOD(CacheFixture, "a bundle of format 1 unpacks, and packs again to the same bytes") {
  const auto bytes = bytes_from_hex(golden_bundle_before_entry) + bytes_from_hex(golden_entry);
  base::write_file(scratch.path() / "old.bundle", bytes);
  inspector().unpack(scratch.path() / "old.bundle");
  CHECK(store().find_bundled(golden_binary().record.request.digest()).binary == golden_binary());
  inspector().pack(scratch.path() / "new.bundle");
  CHECK(contents_of(scratch.path() / "new.bundle") == bytes);
}

}  // namespace oncejit::test
