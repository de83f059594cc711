// A `Binary` as bytes. The readers throw `Errc::damaged` or `newer_format`, with the cause alone as message.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>

namespace oncejit::cache {

inline constexpr std::size_t max_entry_size = std::size_t{256} << 20;
/// Headers' texts are kept while all texts together fit in this. The template's own is always kept.
inline constexpr std::size_t max_source_text = std::size_t{1} << 20;

/// Throws `Errc::invalid_argument` where the entry would pass `max_entry_size`.
std::string encode_entry(const Binary& binary);
Binary decode_entry(std::string_view bytes);

/// How many of an entry's first bytes `decode_record` needs, given the first `frame_head_size`.
std::size_t record_size(std::string_view head);
Record decode_record(std::string_view head);

std::string encode_history(const std::vector<Record>& records);
std::vector<Record> decode_history(std::string_view bytes);

}  // namespace oncejit::cache
