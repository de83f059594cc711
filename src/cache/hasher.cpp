#include "cache/hasher.hpp"

#include <sodium.h>

#include <atomic>
#include <span>

#include "base/fork.hpp"

namespace oncejit::cache {
namespace {

void start_sodium() {
  // This picks the processor's quickest BLAKE2b. The portable one, used until then, gives the same bytes.
  // It is no static's initializer, whose guard a forked child could inherit locked.
  static std::atomic<bool> ready{false};
  if (!ready) {
    const base::NoFork no_fork;
    ready = sodium_init() >= 0;
  }
}

Hash keyed_hash(std::string_view bytes, std::span<const std::uint8_t> key) {
  start_sodium();
  Hash hash;
  crypto_generichash_blake2b(hash.bytes.data(), hash.bytes.size(),
                             reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), key.data(),
                             key.size());
  return hash;
}

}  // namespace

Hash hash_of(std::string_view bytes) { return keyed_hash(bytes, {}); }

Hash Hasher::sign(const Hash& key) const { return keyed_hash(fields_, key.bytes); }

Hash random_hash() {
  start_sodium();
  Hash hash;
  randombytes_buf(hash.bytes.data(), hash.bytes.size());
  return hash;
}

bool is_signature(std::string_view claimed, const Hash& signature) {
  return claimed.size() == signature.bytes.size() &&
         sodium_memcmp(claimed.data(), signature.bytes.data(), claimed.size()) == 0;
}

Hash hash_from_hex(std::string_view hex) {
  Hash hash;
  sodium_hex2bin(hash.bytes.data(), hash.bytes.size(), hex.data(), hex.size(), nullptr, nullptr, nullptr);
  return hash;
}

Hasher& Hasher::add(std::string_view text) {
  add(text.size());
  fields_ += text;
  return *this;
}

Hasher& Hasher::add(std::uint64_t number) {
  for (unsigned shift = 0; shift < 64; shift += 8) fields_ += static_cast<char>(number >> shift);
  return *this;
}

Hasher& Hasher::add(const Hash& hash) {
  fields_.append(hash.bytes.begin(), hash.bytes.end());
  return *this;
}

}  // namespace oncejit::cache

std::string oncejit::Hash::hex() const {
  std::string text(bytes.size() * 2, '\0');
  sodium_bin2hex(text.data(), text.size() + 1, bytes.data(), bytes.size());
  return text;
}
