// The commands that need no compiler.
#include "tools/cli_fixture.hpp"

namespace oncejit::test {
namespace {

/// Applies a unified diff to a text that has no empty line.
std::string patched(std::string_view text, std::string_view diff) {
  const auto lines = base::split(text, "\n");
  std::vector<std::string_view> result;
  std::size_t next = 0;
  for (const auto line : base::split(diff.substr(diff.find("@@")), "\n")) {
    if (line[0] == '@') {
      const std::size_t start = std::stoul(std::string(line.substr(4)));
      while (next + 1 < start) result.push_back(lines.at(next++));
      continue;
    }
    if (line[0] != '+') CHECK(lines.at(next++) == line.substr(1));
    if (line[0] != '-') result.push_back(line.substr(1));
  }
  while (next < lines.size()) result.push_back(lines[next++]);
  return base::join(result, "\n") + "\n";
}

}  // namespace

TEST_CASE_METHOD(CliFixture, "kernels gives the domains and the bound on binaries", "[cli]") {
  write("scale.cu", scale_source);
  const json scale = answer({"kernels", "scale.cu"}).at(0);
  CHECK(scale.at("bound") == 6);
  CHECK(scale.at("bound_without_tunables") == 3);
  CHECK(scale.at("parameters").at(0).at("values") == json{"f16", "bf16", "f32"});
  CHECK_THAT(text({"kernels"}), ContainsSubstring("rope: at most 24 binaries"));
}

TEST_CASE_METHOD(CliFixture, "inspecting a cache that does not exist makes no folder", "[cli]") {
  CHECK(answer({"list"}) == json::array());
  for (const char* name : {"stats", "verify", "prune", "clear"}) CHECK(answer({name}).is_object());
  CHECK(!exists(cache_dir()));
}

TEST_CASE_METHOD(CliFixture, "list filters, sorts and limits", "[cli]") {
  const auto small = put(sample_binary(64, "rope", 100));
  const auto large = put(sample_binary(128, "rope", 9000));
  Binary other = sample_binary(128, "norm", 3000);
  other.record.request.target = "gfx942";
  other.record.why.reason = Reason::target;
  const auto middle = put(other);
  last_write_time(file_of(large), std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));

  CHECK(listed().back() == large);
  CHECK(listed({"--sort", "size"}) == Words{large, middle, small});
  CHECK(listed({"--sort", "size", "--reverse", "--limit", "2"}) == Words{small, middle});
  CHECK(listed({"--template", "norm"}) == Words{middle});
  CHECK(listed({"--target", "gfx942:xnack-"}) == Words{middle});
  CHECK(listed({"--reason", "target"}) == Words{middle});
  CHECK(listed({"--set", "head_dim=128", "--template", "rope"}) == Words{large});
  CHECK(listed({"--set", "head_dim=128", "--set", "head_dim=64"}).size() == 3);
  CHECK(listed({"--set", "head_dim=128", "--set", "T=f32"}).empty());
  CHECK_THAT(error({"list", "--sort", "colour"}, 2), ContainsSubstring("compile-time"));
}

TEST_CASE_METHOD(CliFixture, "show finds an entry by a prefix of its key", "[cli]") {
  const auto key = put(sample_binary());
  const json shown = answer({"show", key.substr(0, 4)});
  CHECK(shown.at("key") == key);
  CHECK(shown.at("compile_ms") == 75);
  CHECK(shown.at("created") == "2023-11-14T22:13:20Z");
  CHECK(shown.at("entry_points").at(0).at("resources").at("registers") == 32);
  CHECK_THAT(text({"show", key}), ContainsSubstring("rope(bf16*, i64)") && ContainsSubstring("NVRTC 13.0"));
  CHECK_THAT(text({"show", key, "--source"}), ContainsSubstring("#define FAST 1\n"));
  CHECK(text({"show", key, "--disassembly"}) == "ret;\n");
  CHECK_THAT(error({"show", key.substr(0, 3)}), ContainsSubstring("too short"));
  CHECK_THAT(error({"show", "rope"}), ContainsSubstring("oncejit list --template rope"));
  CHECK_THAT(error({"show", std::string(64, '0')}), ContainsSubstring("no entry"));
}

TEST_CASE_METHOD(CliFixture, "why and diff explain an entry against its nearest", "[cli]") {
  const Binary before = sample_binary(64);
  Binary after = sample_binary(128);
  set_source(after, "detail/config.h", "#define FAST 0\n");
  after.record.why = {Reason::header, "header detail/config.h changed", key_of(before)};
  const auto old_key = put(before);
  const auto new_key = put(after);

  CHECK(answer({"why", new_key}).at("nearest") == old_key);
  CHECK_THAT(text({"why", new_key}), ContainsSubstring("oncejit diff " + old_key.substr(0, 12)));
  CHECK_THAT(text({"diff", old_key, new_key}), ContainsSubstring("head_dim changed from 64 to 128") &&
                                                   ContainsSubstring("-#define FAST 1\n+#define FAST 0\n"));
  CHECK(answer({"diff", old_key, old_key}).at("differences").empty());
  std::filesystem::remove(file_of(old_key));
  CHECK_THAT(text({"why", new_key}),
             ContainsSubstring("header detail/config.h changed") && ContainsSubstring("gone"));
}

TEST_CASE_METHOD(CliFixture, "diff's hunks are right, and change as few lines as diff(1)", "[cli]") {
  std::mt19937 random(GENERATE(1, 2, 3, 4, 5, 6, 7, 8));
  std::array<std::string, 2> texts{"start\n", "start\n"};
  texts.at(random() % 2).insert(0, "top\n");
  for (auto lines = random() % 120; lines > 0; --lines) {
    const auto line = base::format("line {}\n", random() % 4);
    for (auto& side : texts) side += random() % 9 == 0 ? "" : line;
  }
  Words words{"diff"};
  for (const auto& side : texts) {
    Binary binary = sample_binary();
    set_source(binary, "rope.cu", side);
    words.push_back(put(binary));
  }
  const auto changed_lines = [](const std::string& diff) {
    return std::ranges::count_if(base::split(std::string_view(diff).substr(diff.find("@@")), "\n"),
                                 [](std::string_view line) { return line[0] == '+' || line[0] == '-'; });
  };
  const auto old_file = write("old", texts[0]);
  const std::string ours = text(words);
  CHECK(changed_lines(ours) ==
        changed_lines(base::run({{"diff", "-du", old_file, write("new", texts[1])}}).output));
  CHECK(patched(texts[0], ours) == texts[1]);
}

TEST_CASE_METHOD(CliFixture, "stats adds up processes, and gates on their compiles", "[cli]") {
  store().add_counters({{"rope", {.launches = 1000, .compiles = 1, .compiles_by_reason = {1}}}});
  store().add_counters(
      {{"rope", {.launches = 500}}, {"norm", {.compiles = 2, .compiles_by_reason = {1, 1}}}});
  const std::string table = text({"stats"});
  CHECK_THAT(table, ContainsSubstring("1,500") && ContainsSubstring("2 first_use, 1 parameter"));
  CHECK(table.find("2 first_use") == table.rfind("2 first_use"));
  CHECK_THAT(text({"stats", "--prometheus"}), ContainsSubstring("{template=\"rope\"} 1500"));
  CHECK(run({"stats", "--max-compiles", "3"}).status == 0);
  CHECK_THAT(error({"stats", "--max-compiles", "2"}), ContainsSubstring("3 compiles"));
  CHECK_THAT(error({"stats", "--max-compiles", "2", "--cache-dir", ""}), ContainsSubstring("is off"));
  CHECK(answer({"stats", "--zero"}).at("compiles") == 3);
  CHECK(answer({"stats", "--max-compiles", "0"}).at("compiles") == 0);
}

TEST_CASE_METHOD(CliFixture, "verify fails on damage until it is repaired", "[cli]") {
  const auto sound = put(sample_binary(64));
  const auto damaged = put(sample_binary(128));
  CHECK(answer({"verify"}).at("sound") == 2);
  resize_file(file_of(damaged), file_size(file_of(damaged)) - 1);
  const auto finished = run({"verify", "--json"});
  CHECK(finished.status == 1);
  CHECK(json::parse(finished.output).at("damaged").at(0).at("file") == file_of(damaged).native());
  CHECK(answer({"verify", "--repair"}).at("removed") == 1);
  CHECK(run({"verify"}).status == 0);
  CHECK(listed() == Words{sound});
}

TEST_CASE_METHOD(CliFixture, "prune and clear remove only what was asked", "[cli]") {
  const auto old = put(sample_binary(64));
  const auto fresh = put(sample_binary(128));
  const auto notes = write("cache/notes.txt", "mine");
  last_write_time(file_of(old), std::filesystem::file_time_type::clock::now() - std::chrono::hours(49));
  CHECK_THAT(error({"prune", "--unused-for", "2"}), ContainsSubstring("30d"));
  CHECK(answer({"prune", "--max-size", "0", "--dry-run"}).at("keys") == json{old, fresh});
  CHECK(answer({"prune", "--unused-for", "3d"}).at("keys").empty());
  CHECK(answer({"prune", "--unused-for", "2d"}).at("keys") == json{old});
  CHECK(answer({"clear"}).at("removed").at("entries") == 1);
  CHECK(listed().empty());
  CHECK(exists(notes));
}

}  // namespace oncejit::test
