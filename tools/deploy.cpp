// warm, pack and unpack.
#include <strings.h>

#include <set>

#include <oncejit/manifest.hpp>

#include "commands.hpp"
#include "records.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

Json item_json(const WarmItem& item) {
  Json object = Json::object({{"template", item.name},
                              {"parameters", settings_json(item.settings)},
                              {"options", Json::array(item.options)},
                              {"target", item.target}});
  if (item.failure) return object.add({{"outcome", "failed"}, {"error", item.failure->what()}});
  object.add({{"key", item.key.hex()}, {"outcome", name_of(item.outcome)}});
  if (item.outcome == Outcome::compiled)
    object.add({{"reason", name_of(item.why.reason)}, {"explanation", item.why.text}});
  return object;
}

bool names_a_manifest(const std::filesystem::path& input) {
  return ::strcasecmp(input.extension().c_str(), ".json") == 0;
}

struct Warmed {
  WarmReport report;
  std::uint64_t remote_errors = 0;
};

Warmed warm_inputs(Session& session, const WarmArguments& arguments) {
  Engine engine(session.unfrozen_options());

  // All are read first, so that a misspelt name costs no compile.
  std::vector<Manifest> manifests;
  Manifest named;
  const Settings settings = parse_settings(arguments.settings);
  for (const auto& input : arguments.inputs) {
    if (names_a_manifest(input)) {
      manifests.push_back(Manifest::read(input));
    } else {
      std::ignore = open_alone(session, input, arguments).specializations(settings);
      named.templates.emplace_back(template_entry(input, arguments)).specializations = {settings};
    }
  }
  if (named.templates.empty() && !(arguments.settings.empty() && arguments.include_dirs.empty() &&
                                   arguments.macros.empty() && arguments.options.empty())) {
    throw Error(
        Errc::invalid_argument,
        "--set, -I, -D and --option apply to templates, and none was named; a manifest holds its own");
  }

  const WarmOptions options{parse_targets(arguments.targets), static_cast<unsigned>(arguments.jobs),
                            [&](const WarmItem& item, std::size_t done, std::size_t total) {
                              session.progress(done, total, item.label());
                            }};
  WarmReport all = named.templates.empty() ? WarmReport() : engine.warm(named, options);
  for (const auto& manifest : manifests) {
    const WarmReport report = engine.warm(manifest, options);
    all.items.insert(all.items.end(), report.items.begin(), report.items.end());
    all.not_stored += report.not_stored;
  }
  return {all, engine.counters().remote_errors};
}

std::vector<Key> keys_of_manifests(Session& session, const PackArguments& arguments) {
  Options options = session.options();
  options.frozen = true;
  options.frozen_manifest = "";
  Engine engine(options);
  std::vector<Key> keys;
  for (const auto& file : arguments.manifests) {
    for (const auto& item : engine.warm(Manifest::read(file), {parse_targets(arguments.targets)}).items) {
      if (!item.failure) {
        keys.push_back(item.key);
      } else if (item.failure->code() == Errc::frozen) {
        session.fail(format("{} is not in the cache; run `oncejit warm {}` first", item.label(), file));
      } else {
        session.fail(item.failure->what());
      }
    }
  }
  return keys;
}

std::vector<Key> keys_for_targets(const Cache& cache, const std::vector<Target>& targets) {
  const auto entries = cache.list();
  std::vector<Key> keys;
  for (const auto& target : targets) {
    const std::size_t before = keys.size();
    for (const auto& entry : entries) {
      if (entry.record.request.target == target.name()) keys.push_back(entry.key);
    }
    if (keys.size() > before) continue;
    throw Error(
        Errc::invalid_argument,
        format("the cache has nothing for {0}; run `oncejit warm --target {0}` first", target.name()));
  }
  return keys;
}

Json packed_json(const Packed& packed) {
  return size_json({packed.keys.size(), packed.bytes})
      .add({{"keys", keys_json(packed.keys)}, {"tunings", packed.tunings}});
}

std::string packed_text(const Packed& packed) {
  const std::string entries = amount_text({packed.keys.size(), packed.bytes});
  return packed.tunings == 0 ? entries : format("{}, with {}", entries, counted(packed.tunings, "tuning"));
}

}  // namespace

void warm(Session& session, const WarmArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto [report, remote_errors] = warm_inputs(session, arguments);
  const auto time = std::chrono::steady_clock::now() - start;
  std::set<std::string_view> told;  // an unknown target fails every item in the same words
  for (const auto& item : report.items) {
    if (item.failure && told.insert(item.failure->what()).second) session.fail(item.failure->what());
  }
  if (report.not_stored > 0) {
    session.fail(format(
        "{} did not stay in the cache folder, which is off, unwritable or too small; see `oncejit doctor`",
        counted(report.not_stored, "binary")));
  }

  const std::size_t compiled = report.count(Outcome::compiled);
  const std::size_t cached = report.items.size() - compiled - report.failures();
  if (session.json) {
    return session.out.json(Json::object({{"compiles", compiled},
                                          {"cached", cached},
                                          {"failures", report.failures()},
                                          {"not_stored", report.not_stored},
                                          {"remote_errors", remote_errors},
                                          {"total_ms", Json::milliseconds(time)},
                                          {"items", Json::array(report.items, item_json)}}));
  }
  session.out.say(format("{} compiled, {} already cached, {} failed, in {}.", count_text(compiled),
                         count_text(cached), count_text(report.failures()), duration_text(time)));
}

void pack(Session& session, const PackArguments& arguments) {
  const Cache cache(session.options());
  std::vector<Key> keys;  // none means all
  if (!arguments.manifests.empty()) {
    keys = keys_of_manifests(session, arguments);
    if (session.failed()) return;
    if (keys.empty()) throw Error(Errc::invalid_argument, "the manifest names nothing to pack");
  } else if (!arguments.targets.empty()) {
    keys = keys_for_targets(cache, parse_targets(arguments.targets));
  }
  const Packed packed = cache.pack(arguments.bundle, keys);
  if (session.json)
    return session.out.json(packed_json(packed).set("superseded", keys_json(packed.superseded)));
  session.out.say(format("Packed {}, into {}", packed_text(packed), arguments.bundle));
  if (!packed.superseded.empty())
    session.out.say(
        format("Left out {} that a newer compile replaces.", counted(packed.superseded.size(), "entry")));
}

void unpack(Session& session, const std::string& bundle) {
  const Cache cache(session.options());
  const Packed packed = cache.unpack(bundle);
  if (session.json) return session.out.json(packed_json(packed));
  session.out.say(format("Unpacked {}, into {}", packed_text(packed), cache.dir().native()));
}

}  // namespace oncejit::cli
