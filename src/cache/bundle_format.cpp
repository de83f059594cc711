// In the terms of encoding.hpp, entry_format.cpp and tunings.cpp:
//
//   bundle = frame("OJBUNDLE", index) item...      one item for each key, by rising digest
//   index  = list(key:hash) [list(tuning)]         the second list only if it is not empty
//   item   = size:u32 entry[size]
//
// Each entry has its own checksums, and the index says which entries there are, so no byte goes unchecked.
#include "cache/bundle_format.hpp"

#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/entry_format.hpp"
#include "cache/tunings.hpp"

namespace oncejit::cache {
namespace {

constexpr std::string_view bundle_magic = "OJBUNDLE";

BundleIndex decode_index(std::string_view frame) {
  const auto payload = take_frame(bundle_magic, frame);
  std::uint32_t count = 0;
  Reader::decode(payload.substr(0, sizeof count), count);
  const std::size_t keys_size = sizeof count + (count * sizeof(Key));
  BundleIndex index;
  Reader::decode(payload.substr(0, keys_size), index.keys);
  if (payload.size() > keys_size) index.tunings = decode_tunings(payload.substr(keys_size));
  if (index.tunings.empty()) Reader::require_end(payload.substr(keys_size));
  return index;
}

}  // namespace

std::string bundle_index(const BundleIndex& index) {
  return make_frame(bundle_magic, Writer::encode(index.keys) +
                                      (index.tunings.empty() ? "" : encode_tunings(index.tunings)));
}

std::string bundle_item(std::string_view entry) {
  return Writer::encode(static_cast<std::uint32_t>(entry.size())).append(entry);
}

bool starts_like_a_bundle(std::string_view head) {
  return bundle_magic.starts_with(head.substr(0, bundle_magic.size()));
}

BundleIndex read_bundle(std::uint64_t size, const ReadBytes& read,
                        const std::function<void(const Digest&, std::string_view entry)>& visit) {
  std::uint64_t offset = 0;
  const auto take = [&](std::size_t count) {
    if (count > size - offset) base::fail(Errc::damaged, "it is cut short");
    if (count > max_entry_size)
      base::fail(Errc::damaged, "it claims {} bytes, and the limit is {}", count, max_entry_size);
    return read(std::exchange(offset, offset + count), count);
  };

  BundleIndex contents = decode_index(take(frame_size(bundle_magic, read(0, frame_head_size))));
  const std::vector<Key>& keys = contents.keys;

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
  return contents;
}

}  // namespace oncejit::cache
