// In the terms of encoding.hpp and entry_format.cpp:
//
//   bundle = frame("OJBUNDLE", list(key:hash)) item...      one item for each key, by rising digest
//   item   = size:u32 entry[size]
//
// Each entry has its own checksums, and the index says which entries there are, so no byte goes unchecked.
#include "cache/bundle_format.hpp"

#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/entry_format.hpp"

namespace oncejit::cache {
namespace {

constexpr std::string_view bundle_magic = "OJBUNDLE";

}  // namespace

std::string bundle_index(const std::vector<Key>& keys) {
  return make_frame(bundle_magic, Writer::encode(keys));
}

std::string bundle_item(std::string_view entry) {
  return Writer::encode(static_cast<std::uint32_t>(entry.size())).append(entry);
}

bool starts_like_a_bundle(std::string_view head) {
  return bundle_magic.starts_with(head.substr(0, bundle_magic.size()));
}

std::vector<Key> read_bundle(std::uint64_t size, const ReadBytes& read,
                             const std::function<void(const Digest&, std::string_view entry)>& visit) {
  std::uint64_t offset = 0;
  const auto take = [&](std::size_t count) {
    if (count > size - offset) base::fail(Errc::damaged, "it is cut short");
    if (count > max_entry_size)
      base::fail(Errc::damaged, "it claims {} bytes, and the limit is {}", count, max_entry_size);
    return read(std::exchange(offset, offset + count), count);
  };

  std::vector<Key> keys;
  decode_frame(bundle_magic, take(frame_size(bundle_magic, read(0, frame_head_size))), keys);

  std::optional<Digest> previous;
  for (std::size_t index = 0; index < keys.size(); ++index) {
    std::string entry;
    try {
      std::uint32_t entry_size = 0;
      Reader::decode(take(sizeof(entry_size)), entry_size);
      entry = take(entry_size);
      const Request request = decode_entry(entry).record.request;
      if (request.key() != keys[index]) base::fail(Errc::damaged, "it is not the one that the index names");
      if (previous && request.digest().bytes <= previous->bytes)
        base::fail(Errc::damaged, "it is out of order");
      previous = request.digest();
    } catch (const Error& error) {
      base::fail(error.code(), "entry {} of {}: {}", index + 1, keys.size(), error.what());
    }
    visit(*previous, entry);
  }
  if (offset != size) base::fail(Errc::damaged, "{} stray bytes follow its end", size - offset);
  return keys;
}

}  // namespace oncejit::cache
