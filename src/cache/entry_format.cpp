// In the terms of encoding.hpp:
//
//   entry       = frame("OJRECORD", record) frame("OJBINARY", body)
//   record      = name:text compiler:text request why compile_ns:i64 created_seconds:i64
//   request     = sources:hash parameters:list(name:text value:text) options:list(text) target:text
//                 toolchain:hash
//   why         = reason:u8 text nearest:option(hash)
//   body        = record_checksum:hash list(entry_point) list(source) code:text listing:text
//   entry_point = name:text symbol:text parameters:list(type) resources:list(name:text value:u64)
//   type        = pointer:flag read_only:flag dtype:option(u8) size:u32
//   source      = name:text hash text
//   history     = frame("OJRECENT", list(record))
//
// The record has a frame of its own so that listing reads nothing else. The body repeats that frame's
// checksum, so that the halves of two entries never pass for one.
#include "cache/entry_format.hpp"

#include "base/text.hpp"
#include "cache/encoding.hpp"

namespace oncejit::cache {

template <>
struct Stored<Reason> {
  static constexpr std::size_t count = reason_names.size();
};

template <>
struct Stored<DType> {
  static constexpr std::size_t count = detail::dtypes.size();
};

template <>
struct Stored<Request> {
  static auto fields(auto& it) {
    return std::tie(it.sources, it.parameters, it.options, it.target, it.toolchain);
  }
};

template <>
struct Stored<Explanation> {
  static auto fields(auto& it) { return std::tie(it.reason, it.text, it.nearest); }
};

template <>
struct Stored<Record> {
  static auto fields(auto& it) {
    return std::tie(it.name, it.compiler, it.request, it.why, it.compile_time, it.created);
  }
};

template <>
struct Stored<ValueType> {
  static auto fields(auto& it) { return std::tie(it.pointer, it.read_only, it.dtype, it.size); }
};

template <>
struct Stored<EntryPoint> {
  static auto fields(auto& it) { return std::tie(it.name, it.symbol, it.parameters, it.resources); }
};

template <>
struct Stored<SourceFile> {
  static auto fields(auto& it) { return std::tie(it.name, it.hash, it.text); }
};

namespace {

constexpr std::string_view record_magic = "OJRECORD";
constexpr std::string_view body_magic = "OJBINARY";
constexpr std::string_view history_magic = "OJRECENT";

std::vector<SourceFile> sources_that_fit(const std::vector<SourceFile>& sources) {
  std::vector<SourceFile> kept;
  std::size_t used = 0;
  for (const auto& source : sources) {
    const bool fits = kept.empty() || used + source.text.size() <= max_source_text;
    kept.push_back({source.name, source.hash, fits ? source.text : std::string()});
    used += kept.back().text.size();
  }
  return kept;
}

void require_storable_size(std::size_t size) {
  if (size > max_entry_size)
    base::fail(Errc::invalid_argument, "it has {} bytes, and an entry holds at most {}", size,
               max_entry_size);
}

}  // namespace

std::string encode_entry(const Binary& binary) {
  require_storable_size(binary.code.size() + binary.listing.size());
  std::string bytes = make_frame(record_magic, Writer::encode(binary.record));
  const auto body = Writer::encode(checksum_of(bytes), binary.entry_points, sources_that_fit(binary.sources),
                                   binary.code, binary.listing);
  bytes += make_frame(body_magic, body);
  require_storable_size(bytes.size());
  return bytes;
}

Binary decode_entry(std::string_view bytes) {
  Binary binary{.record = decode_record(bytes)};
  const auto head = bytes.substr(0, record_size(bytes));
  if (head.size() == bytes.size()) base::fail(Errc::damaged, "it is cut short");
  Hash record_checksum;
  decode_frame(body_magic, bytes.substr(head.size()), record_checksum, binary.entry_points, binary.sources,
               binary.code, binary.listing);
  if (record_checksum != checksum_of(head)) base::fail(Errc::damaged, "its code belongs to another entry");
  return binary;
}

std::size_t record_size(std::string_view head) { return frame_size(record_magic, head); }

Record decode_record(std::string_view head) {
  Record record;
  Reader::decode(take_frame(record_magic, head), record);
  return record;
}

std::string encode_history(const std::vector<Record>& records) {
  return make_frame(history_magic, Writer::encode(records));
}

std::vector<Record> decode_history(std::string_view bytes) {
  std::vector<Record> records;
  decode_frame(history_magic, bytes, records);
  return records;
}

}  // namespace oncejit::cache
