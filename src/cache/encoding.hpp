// How values become bytes, in every file that oncejit stores. Numbers are little-endian.
//
//   frame     = magic[8] version:u32 size:u32 payload[size] checksum:hash
//   hash      = byte[32]                  a checksum is the BLAKE2b of all that precedes it in its frame
//   text      = size:u32 byte[size]
//   list(X)   = count:u32 X[count]
//   option(X) = 0x00 | 0x01 X
//   flag      = 0x00 | 0x01
//   f64       = u64                       the bits of an IEEE 754 double
//
// Every version keeps the frame as it is. That is how a reader tells a newer file from a damaged one.
#pragma once

#include <bit>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <oncejit/binary.hpp>

namespace oncejit::cache {

inline constexpr std::uint32_t format_version = 1;
inline constexpr std::size_t frame_head_size = 16;

/// The code of the error for intact bytes that a later release wrote. Other bad bytes give `Errc::damaged`.
inline constexpr Errc newer_format = Errc::unavailable;

/// Specialized for each stored struct, with `fields(value)`, and for each stored enum, with `count`.
template <class T>
struct Stored;

template <class First, class Second>
struct Stored<std::pair<First, Second>> {
  static auto fields(auto& pair) { return std::tie(pair.first, pair.second); }
};

class Writer {
 public:
  template <class... Values>
  static std::string encode(const Values&... values) {
    Writer writer;
    (writer.write(values), ...);
    return std::move(writer.bytes_);
  }

 private:
  template <class T>
  void write(const T& value) {
    if constexpr (std::integral<T> || std::is_enum_v<T>) {
      number(static_cast<std::uint64_t>(value), sizeof(T));
    } else if constexpr (std::derived_from<T, Hash>) {
      bytes_.append(value.bytes.begin(), value.bytes.end());
    } else {
      std::apply([this](const auto&... field) { (this->write(field), ...); }, Stored<T>::fields(value));
    }
  }
  template <class T>
  void write(const std::vector<T>& values) {
    number(values.size(), 4);
    for (const auto& value : values) write(value);
  }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  void write(const std::string& text);
  void write(double real) { write(std::bit_cast<std::uint64_t>(real)); }
  void write(std::chrono::nanoseconds time) { write(time.count()); }
  void write(std::chrono::sys_seconds time) { write(time.time_since_epoch().count()); }
  void number(std::uint64_t value, std::size_t size);

  std::string bytes_;
};

/// It believes no count: a list grows only as its elements are read, so memory is bounded by the input.
class Reader {
 public:
  /// The values must use up the bytes.
  template <class... Values>
  static void decode(std::string_view bytes, Values&... values) {
    Reader reader(bytes);
    (reader.read(values), ...);
    require_end(reader.rest_);
  }

  static void require_end(std::string_view rest);

 private:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  void read(T& value) {
    if constexpr (std::integral<T>) {
      value = static_cast<T>(number(sizeof(T)));
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(enumerator(Stored<T>::count));
    } else if constexpr (std::derived_from<T, Hash>) {
      take(value.bytes.size()).copy(reinterpret_cast<char*>(value.bytes.data()), value.bytes.size());
    } else {
      std::apply([this](auto&... field) { (this->read(field), ...); }, Stored<T>::fields(value));
    }
  }
  template <class T>
  void read(std::vector<T>& values) {
    for (auto count = number(4); count > 0; --count) read(values.emplace_back());
  }
  template <class T>
  void read(std::optional<T>& value) {
    if (flag()) read(value.emplace());
  }
  void read(bool& value) { value = flag(); }
  void read(double& real) { real = std::bit_cast<double>(number(8)); }
  void read(std::string& text) { text = take(number(4)); }
  void read(std::chrono::nanoseconds& time) { time = std::chrono::nanoseconds(number(8)); }
  void read(std::chrono::sys_seconds& time) {
    time = std::chrono::sys_seconds(std::chrono::seconds(number(8)));
  }

  std::string_view take(std::size_t size);
  std::uint64_t number(std::size_t size);
  std::uint64_t enumerator(std::size_t count);
  bool flag();

  std::string_view rest_;
};

std::string make_frame(std::string_view magic, std::string_view payload);

/// The size of the whole frame that starts with `head`, of which it needs `frame_head_size` bytes.
std::size_t frame_size(std::string_view magic, std::string_view head);

/// Checks the frame at the start of `input`, takes it off, and returns its payload.
std::string_view take_frame(std::string_view magic, std::string_view& input);

/// The checksum that ends a frame.
Hash checksum_of(std::string_view frame);

/// Reads bytes that are one frame and no more.
template <class... Values>
void decode_frame(std::string_view magic, std::string_view bytes, Values&... values) {
  Reader::decode(take_frame(magic, bytes), values...);
  Reader::require_end(bytes);
}

}  // namespace oncejit::cache
