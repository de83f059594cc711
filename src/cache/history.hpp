// The latest records of each template name. They outlive their entries, and explain the next compile.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>

#include "cache/folder.hpp"

namespace oncejit::cache {

inline constexpr std::size_t history_length = 64;
/// The names stored under least recently are forgotten first.
inline constexpr std::size_t max_history_names = 1024;

/// Newest last. A damaged history is an empty one.
std::vector<Record> read_history(const Folder& root, std::string_view name);

/// These two need the `StoreLock`.
void add_to_history(const Folder& root, const Record& record);
void clear_history(const Folder& root);

}  // namespace oncejit::cache
