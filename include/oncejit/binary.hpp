#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <oncejit/argument.hpp>
#include <oncejit/setting.hpp>

namespace oncejit {

/// 256 bits of BLAKE2b.
struct ONCEJIT_API Hash {
  std::array<std::uint8_t, 32> bytes{};

  [[nodiscard]] std::string hex() const;
  auto operator<=>(const Hash&) const = default;
};

/// Stands for what was asked: sources, parameter values, options and target. Bundles match on it.
struct Digest : Hash {};

/// Stands for a binary: the digest and the toolchain.
struct Key : Hash {};

/// All that a binary depends on. A shape has no place here.
struct ONCEJIT_API Request {
  Hash sources;                      // the template and the user's headers
  Settings parameters;               // in the order of their declarations
  std::vector<std::string> options;  // the compiler options, as the user gave them
  std::string target;
  Hash toolchain;  // the compiler's identity and the vendor's headers

  [[nodiscard]] Digest digest() const;
  [[nodiscard]] Key key() const;
  bool operator==(const Request&) const = default;
};

/// Why a compile happened. The numbers are stored in cache entries, so new reasons go at the end.
enum class Reason : std::uint8_t {
  first_use,
  parameter,
  source,
  header,
  options,
  target,
  compiler,
  damaged,
  evicted,
};
inline constexpr std::array<std::string_view, 9> reason_names{
    "first_use", "parameter", "source", "header", "options", "target", "compiler", "damaged", "evicted"};
constexpr std::string_view name_of(Reason reason) { return reason_names[static_cast<std::size_t>(reason)]; }

struct Explanation {
  Reason reason = Reason::first_use;
  std::string text;            // `head_dim changed from 64 to 128`
  std::optional<Key> nearest;  // the known entry that this one was compared with

  bool operator==(const Explanation&) const = default;
};

/// What the cache knows of a binary without reading its code.
struct Record {
  std::string name;      // the template's; it labels the entry and is no part of the key
  std::string compiler;  // `NVRTC 13.0 (build 65be0db3)`
  Request request;
  Explanation why;
  std::chrono::nanoseconds compile_time{};
  std::chrono::sys_seconds created;

  bool operator==(const Record&) const = default;
};

struct EntryPoint {
  std::string name;    // as declared
  std::string symbol;  // as the binary exports it
  std::vector<ValueType> parameters;
  /// What the compiler reported, such as `registers`, `spill_bytes`, `shared_bytes`, `warp_size` and
  /// `matrix_instructions`.
  std::vector<std::pair<std::string, std::uint64_t>> resources;

  bool operator==(const EntryPoint&) const = default;
};

struct SourceFile {
  std::string name;  // as includes spell it; never a path of the machine that compiled
  Hash hash;
  std::string text;  // empty in an entry that had no room for it

  bool operator==(const SourceFile&) const = default;
};

/// One specialization compiled for one target: the content of a cache entry.
struct Binary {
  Record record;
  std::vector<EntryPoint> entry_points;
  std::vector<SourceFile> sources;  // the template first, then the user's headers
  std::string code;                 // a cubin, an AMD code object, or the emulator's shared object
  std::string listing;              // PTX for NVIDIA, disassembly for AMD

  bool operator==(const Binary&) const = default;
};

}  // namespace oncejit
