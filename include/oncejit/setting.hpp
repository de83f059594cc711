#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <oncejit/dtype.hpp>

namespace oncejit {

namespace detail {
/// FNV-1a. It turns names into numbers while the caller is compiled, so that a look-up compares no strings.
constexpr std::uint64_t name_id(std::string_view text) {
  std::uint64_t id = 0xcbf29ce484222325;
  for (const char letter : text) id = (id ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return id;
}

inline constexpr auto dtype_ids = [] {
  std::array<std::uint64_t, dtypes.size()> ids{};
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = name_id(dtypes[i].name);
  return ids;
}();
}  // namespace detail

/// The name of a parameter or an entry point. It views its text, so it lives no longer than the call.
struct Name {
  template <std::size_t size>
  consteval Name(const char (&literal)[size]) : Name(std::string_view(literal)) {}
  constexpr Name(std::string_view name) : text(name), id(detail::name_id(name)) {}
  Name(const std::string& name) : Name(std::string_view(name)) {}

  std::string_view text;
  std::uint64_t id;
};

/// A compile-time parameter's value: an integer, a truth value, a dtype, or a name from the template.
struct Value {
  enum class Kind : std::uint8_t { integer, boolean, symbol };

  template <std::integral Integer>
  constexpr Value(Integer value)
      : kind(std::same_as<Integer, bool> ? Kind::boolean : Kind::integer),
        bits(static_cast<std::uint64_t>(value)) {}
  constexpr Value(DType type)
      : kind(Kind::symbol), bits(detail::dtype_ids[static_cast<std::size_t>(type)]), symbol(name_of(type)) {}
  constexpr Value(Name name) : kind(Kind::symbol), bits(name.id), symbol(name.text) {}
  template <std::size_t size>
  consteval Value(const char (&literal)[size]) : Value(Name(std::string_view(literal))) {}

  constexpr bool operator==(const Value& other) const { return bits == other.bits && kind == other.kind; }

  Kind kind;
  std::uint64_t bits;
  std::string_view symbol;
};

/// The one spelling of a value, which `Settings` hold.
ONCEJIT_API std::string spelling_of(const Value& value);

/// One parameter's value, as in `{"head_dim", 128}`.
struct Setting {
  Name name;
  Value value;
};

/// Parameters and their values as text, the way manifests, cache entries and command lines hold them.
using Settings = std::vector<std::pair<std::string, std::string>>;

/// `T=bf16 head_dim=128`
ONCEJIT_API std::string to_string(const Settings& settings);

}  // namespace oncejit
