#include "cache/encoding.hpp"

#include "base/text.hpp"
#include "cache/hasher.hpp"

namespace oncejit::cache {
namespace {

struct FrameHead {
  std::uint32_t version = 0;
  std::uint32_t payload_size = 0;
};

FrameHead read_frame_head(std::string_view magic, std::string_view bytes) {
  if (bytes.empty()) base::fail(Errc::damaged, "it is empty");
  if (!magic.starts_with(bytes.substr(0, magic.size())))
    base::fail(Errc::damaged, "the mark '{}' is missing", magic);
  if (bytes.size() < frame_head_size) base::fail(Errc::damaged, "it is cut short");
  FrameHead head;
  Reader::decode(bytes.substr(magic.size(), frame_head_size - magic.size()), head.version, head.payload_size);
  return head;
}

}  // namespace

void Writer::write(const std::string& text) {
  number(text.size(), 4);
  bytes_ += text;
}

void Writer::number(std::uint64_t value, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) bytes_ += static_cast<char>(value >> (8 * i));
}

void Reader::require_end(std::string_view rest) {
  if (!rest.empty()) base::fail(Errc::damaged, "{} stray bytes follow its end", rest.size());
}

std::string_view Reader::take(std::size_t size) {
  if (size > rest_.size()) base::fail(Errc::damaged, "a field runs past its end");
  const auto taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

std::uint64_t Reader::number(std::size_t size) {
  const auto bytes = take(size);
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < size; ++i)
    value |= std::uint64_t{static_cast<std::uint8_t>(bytes[i])} << (8 * i);
  return value;
}

// The checksum has passed, so an unknown value is one that a later release added.
std::uint64_t Reader::enumerator(std::size_t count) {
  const auto value = number(1);
  if (value >= count) base::fail(newer_format, "a later release of oncejit wrote it; upgrade to read it");
  return value;
}

bool Reader::flag() {
  const auto value = number(1);
  if (value > 1) base::fail(Errc::damaged, "a flag holds {}", value);
  return value == 1;
}

std::string make_frame(std::string_view magic, std::string_view payload) {
  std::string frame;
  frame.reserve(frame_head_size + payload.size() + sizeof(Hash));
  frame.append(magic).append(Writer::encode(format_version, static_cast<std::uint32_t>(payload.size())));
  frame += payload;
  frame += Writer::encode(hash_of(frame));
  return frame;
}

std::size_t frame_size(std::string_view magic, std::string_view head) {
  return frame_head_size + read_frame_head(magic, head).payload_size + sizeof(Hash);
}

std::string_view take_frame(std::string_view magic, std::string_view& input) {
  const auto head = read_frame_head(magic, input);
  const auto size = frame_size(magic, input);
  if (size > input.size()) base::fail(Errc::damaged, "it is cut short");
  const auto frame = input.substr(0, size);
  if (hash_of(frame.substr(0, size - sizeof(Hash))) != checksum_of(frame))
    base::fail(Errc::damaged, "its checksum is wrong");
  if (head.version != format_version) {
    base::fail(head.version > format_version ? newer_format : Errc::damaged,
               "it has format {}, and this release of oncejit reads format {}; upgrade to read it",
               head.version, format_version);
  }
  input.remove_prefix(size);
  return frame.substr(frame_head_size, head.payload_size);
}

Hash checksum_of(std::string_view frame) {
  Hash checksum;
  Reader::decode(frame.substr(frame.size() - sizeof(Hash)), checksum);
  return checksum;
}

}  // namespace oncejit::cache
