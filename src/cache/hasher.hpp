#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <oncejit/binary.hpp>

namespace oncejit::cache {

Hash hash_of(std::string_view bytes);

/// The inverse of `Hash::hex`.
Hash hash_from_hex(std::string_view hex);

/// From the system's source of randomness, so that forked processes do not draw the same.
Hash random_hash();

/// Compares in a time that does not tell how much of `claimed` is right.
bool is_signature(std::string_view claimed, const Hash& signature);

/// Hashes a sequence of fields. Each goes in with its length, so that no two sequences run together alike.
class Hasher {
 public:
  Hasher& add(std::string_view text);
  Hasher& add(std::uint64_t number);
  Hasher& add(const Hash& hash);
  [[nodiscard]] Hash finish() const { return hash_of(fields_); }
  /// A hash that only a holder of `key` can make.
  [[nodiscard]] Hash sign(const Hash& key) const;

 private:
  std::string fields_;
};

}  // namespace oncejit::cache
