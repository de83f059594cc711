// How the commands name cache entries.
#pragma once

#include <string>

#include <oncejit/cache.hpp>

#include "json.hpp"

namespace oncejit::cli {

/// Twelve digits: among 100,000 entries, two share them in one cache out of 50,000.
std::string short_key(const Key& key);

/// `rope<T=bf16 head_dim=128> for sm_90`
std::string record_text(const Record& record);

/// `3 entries, 1.5 MiB`
std::string amount_text(const CacheSize& size);

/// `const f32*`, `i64`
std::vector<std::string> parameter_types(const EntryPoint& entry);

Json keys_json(const std::vector<Key>& keys);
Json size_json(const CacheSize& size);
Json settings_json(const Settings& settings);
/// What was asked for, and of which compiler.
Json request_json(const Key& key, const Record& record);
/// The same, and when and why it was compiled.
Json record_json(const Key& key, const Record& record);

}  // namespace oncejit::cli
