// In the terms of encoding.hpp:
//
//   sheet     = frame("OJTUNING", list(tuning))
//   tuning    = name:text sources:hash options:list(text) settings device:text target:text trials:list(text)
//               list(candidate) winner:u32 created_seconds:i64
//   candidate = settings status:u8 problem:text times_ns:list(i64) speedup:f64 noise:f64
//   settings  = list(name:text value:text)
#include "cache/tunings.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/eviction.hpp"
#include "cache/hasher.hpp"
#include "cache/layout.hpp"

namespace oncejit {

Settings Tuning::winning_settings() const {
  Settings winning = settings;
  for (const auto& [parameter, value] : candidates.at(winner).values) {
    const auto place = std::ranges::find(winning, parameter, &Settings::value_type::first);
    if (place != winning.end()) place->second = value;
  }
  return winning;
}

Settings Tuning::fixed_settings() const {
  Settings fixed = settings;
  for (const auto& tunable : candidates.at(0).values) std::erase(fixed, tunable);
  return fixed;
}

namespace cache {

template <>
struct Stored<Candidate::Status> {
  static constexpr std::size_t count = candidate_status_names.size();
};

template <>
struct Stored<Candidate> {
  static auto fields(auto& it) {
    return std::tie(it.values, it.status, it.problem, it.times, it.speedup, it.noise);
  }
};

template <>
struct Stored<Tuning> {
  static auto fields(auto& it) {
    return std::tie(it.name, it.sources, it.options, it.settings, it.device, it.target, it.trials,
                    it.candidates, it.winner, it.created);
  }
};

namespace {

constexpr std::string_view sheet_magic = "OJTUNING";
constexpr const char* sheets_folder = "tuned";
constexpr std::size_t max_sheet_size = std::size_t{4} << 20U;

void require_sense(const Tuning& tuning) {
  if (tuning.winner >= tuning.candidates.size() ||
      tuning.candidates[tuning.winner].status != Candidate::Status::timed)
    base::fail(Errc::damaged, "a result's winner is no candidate that was timed");
  for (const Candidate& candidate : tuning.candidates) {
    const std::size_t times = candidate.status == Candidate::Status::timed ? tuning.trials.size() : 0;
    if (candidate.times.size() != times || !std::isfinite(candidate.speedup + candidate.noise))
      base::fail(Errc::damaged, "a candidate's figures are incomplete");
  }
}

}  // namespace

Hash sheet_name(const Hash& sources, const std::vector<std::string>& options) {
  return Hash{Request{.sources = sources, .options = options}.digest().bytes};
}

Digest digest_of(const Tuning& tuning, const Settings& settings) {
  return Request{tuning.sources, settings, tuning.options, tuning.target}.digest();
}

bool same_subject(const Tuning& left, const Tuning& right) {
  return std::tie(left.sources, left.settings, left.options, left.device, left.target) ==
         std::tie(right.sources, right.settings, right.options, right.device, right.target);
}

bool merge_tunings(std::vector<Tuning>& kept, const std::vector<Tuning>& others) {
  bool changed = false;
  for (const Tuning& other : others) {
    const auto rival =
        std::ranges::find_if(kept, [&](const Tuning& each) { return same_subject(each, other); });
    // A tie goes the same way on every machine, so that a fleet agrees.
    if (rival != kept.end() &&
        std::tie(rival->created, rival->winner) >= std::tie(other.created, other.winner))
      continue;
    (rival != kept.end() ? *rival : kept.emplace_back()) = other;
    changed = true;
  }
  return changed;
}

std::string encode_tunings(const std::vector<Tuning>& tunings) { return Writer::encode(tunings); }

std::vector<Tuning> decode_tunings(std::string_view bytes) {
  std::vector<Tuning> tunings;
  Reader::decode(bytes, tunings);
  std::ranges::for_each(tunings, require_sense);
  return tunings;
}

std::string encode_sheet(std::vector<Tuning> tunings) {
  while (true) {
    std::string bytes = make_frame(sheet_magic, encode_tunings(tunings));
    if (bytes.size() <= max_sheet_size) return bytes;
    tunings.erase(std::ranges::min_element(tunings, {}, &Tuning::created));
  }
}

std::vector<Tuning> decode_sheet(std::string_view bytes, const Hash& name) {
  auto tunings = decode_tunings(take_frame(sheet_magic, bytes));
  Reader::require_end(bytes);
  if (std::ranges::any_of(tunings, [&](const Tuning& tuning) { return sheet_name(tuning) != name; }))
    base::fail(Errc::damaged, "it holds the results of another template");
  return tunings;
}

std::optional<Folder> find_sheets(const Folder& root) { return root.find(sheets_folder); }

std::vector<Tuning> read_sheet(const Folder& sheets, const Hash& name) {
  const auto file = sheets.open(name.hex());
  return file ? decode_sheet(file->read_all(max_sheet_size), name) : std::vector<Tuning>();
}

std::vector<Tuning> read_all_tunings(const Folder& root) {
  std::vector<Tuning> all;
  const auto sheets = find_sheets(root);
  if (!sheets) return all;
  for (const auto& name : hex_names(*sheets, 2 * sizeof(Hash))) {
    try {
      std::ranges::move(read_sheet(*sheets, hash_from_hex(name)), std::back_inserter(all));
    } catch (const Error&) {
      continue;
    }
  }
  return all;
}

void add_tunings(const Folder& root, const std::vector<Tuning>& tunings, std::chrono::milliseconds patience) {
  std::map<Hash, std::vector<Tuning>> by_sheet;
  for (const Tuning& tuning : tunings) by_sheet[sheet_name(tuning)].push_back(tuning);
  for (const auto& [name, added] : by_sheet) {
    const Folder sheets = root.make(sheets_folder);
    const StoreLock lock(root, patience);
    std::vector<Tuning> kept;
    try {
      kept = read_sheet(sheets, name);
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) fail_to_use(sheets.path(name.hex()), error);
    }
    if (merge_tunings(kept, added)) draft_of(root, encode_sheet(kept)).publish(sheets, name.hex());
  }
}

}  // namespace cache
}  // namespace oncejit
