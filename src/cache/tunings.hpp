// The results of tuning. Those of one template's text and options are kept together, on a sheet, so that one
// read finds them all and an edited template finds none.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/tuning.hpp>

#include "cache/folder.hpp"

namespace oncejit::cache {

Hash sheet_name(const Hash& sources, const std::vector<std::string>& options);
inline Hash sheet_name(const Tuning& tuning) { return sheet_name(tuning.sources, tuning.options); }

/// Of the binary that has these values for the template's parameters.
Digest digest_of(const Tuning& tuning, const Settings& settings);

/// Whether the later of the two replaces the other.
bool same_subject(const Tuning& left, const Tuning& right);
/// Keeps the latest result for each specialization and GPU model. False where `kept` had them all.
bool merge_tunings(std::vector<Tuning>& kept, const std::vector<Tuning>& others);

/// A list with no frame, as a bundle's index holds it. The readers throw `Errc::damaged` or `newer_format`.
std::string encode_tunings(const std::vector<Tuning>& tunings);
std::vector<Tuning> decode_tunings(std::string_view bytes);
/// The oldest results are left out where the sheet would be too large.
std::string encode_sheet(std::vector<Tuning> tunings);
std::vector<Tuning> decode_sheet(std::string_view bytes, const Hash& name);

/// Where a cache folder keeps its sheets, each under its name.
std::optional<Folder> find_sheets(const Folder& root);
/// A missing sheet is an empty one.
std::vector<Tuning> read_sheet(const Folder& sheets, const Hash& name);
/// Leaves out the sheets that cannot be read.
std::vector<Tuning> read_all_tunings(const Folder& root);
/// Merges them into their sheets, in place of damaged ones.
void add_tunings(const Folder& root, const std::vector<Tuning>& tunings, std::chrono::milliseconds patience);

}  // namespace oncejit::cache
