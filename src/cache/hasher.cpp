#include "cache/hasher.hpp"

#include <sodium.h>

#include <atomic>

#include "base/fork.hpp"

namespace oncejit::cache {

Hash hash_of(std::string_view bytes) {
  // This picks the processor's quickest BLAKE2b. The portable one, used until then, gives the same bytes.
  // It is no static's initializer, whose guard a forked child could inherit locked.
  static std::atomic<bool> ready{false};
  if (!ready) {
    const base::NoFork no_fork;
    ready = sodium_init() >= 0;
  }
  Hash hash;
  crypto_generichash_blake2b(hash.bytes.data(), hash.bytes.size(),
                             reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), nullptr, 0);
  return hash;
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
