// verify, prune and clear.
#include "commands.hpp"
#include "records.hpp"
#include "wording.hpp"

namespace oncejit::cli {

void verify(Session& session, const VerifyArguments& arguments) {
  const Cache cache(session.options());
  const Verification found = cache.verify(arguments.repair);
  // A read-only folder keeps its damage.
  const std::size_t remaining =
      arguments.repair && !found.damaged.empty() ? cache.verify().damaged.size() : found.damaged.size();
  const std::size_t removed = found.damaged.size() - std::min(remaining, found.damaged.size());
  if (session.json) {
    const auto damage_json = [](const Verification::Damage& damage) {
      return Json::object({{"file", damage.file.native()}, {"cause", damage.cause}});
    };
    session.out.json(Json::object({{"sound", found.sound},
                                   {"damaged", Json::array(found.damaged, damage_json)},
                                   {"removed", removed},
                                   {"newer", found.newer}}));
  } else {
    for (const auto& [file, cause] : found.damaged)
      session.out.write("damaged ", Style::red).line(format("{}: {}", file.native(), cause));
    session.out.say(
        format("{} sound, {} damaged{}{}.", counted(found.sound, "entry"), count_text(found.damaged.size()),
               removed > 0 ? format(", {} removed", count_text(removed)) : "",
               found.newer > 0 ? format(", {} of a later release", count_text(found.newer)) : ""));
  }
  session.out.flush();
  if (remaining == 0) return;
  session.fail(format("{}; {}", counted(remaining, "damaged entry"),
                      arguments.repair ? "they could not be removed" : "run `oncejit verify --repair`"));
}

void prune(Session& session, const PruneArguments& arguments) {
  PruneOptions options{.dry_run = arguments.dry_run};
  if (arguments.max_size) options.max_size = parse_size(*arguments.max_size);
  if (arguments.unused_for)
    options.unused_for = std::chrono::ceil<std::chrono::seconds>(parse_duration(*arguments.unused_for));
  const Pruned pruned = Cache(session.options()).prune(options);
  const CacheSize removed{pruned.keys.size(), pruned.bytes};
  if (session.json) {
    return session.out.json(Json::object({{"removed", size_json(removed)},
                                          {"kept", size_json(pruned.kept)},
                                          {"keys", keys_json(pruned.keys)},
                                          {"dry_run", arguments.dry_run}}));
  }
  if (arguments.dry_run) {
    for (const auto& key : pruned.keys) session.out.line(short_key(key), Style::yellow);
  }
  session.out.say(format("{} {}, leaving {}.", arguments.dry_run ? "Would remove" : "Removed",
                         amount_text(removed), amount_text(pruned.kept)));
}

void clear(Session& session, const NoArguments& /*arguments*/) {
  const CacheSize removed = Cache(session.options()).clear();
  if (session.json) return session.out.json(Json::object({{"removed", size_json(removed)}}));
  session.out.say(format("Removed {}.", amount_text(removed)));
}

}  // namespace oncejit::cli
