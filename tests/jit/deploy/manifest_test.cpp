#include <csignal>
#include <random>

#include "jit/deploy/deploy_fixture.hpp"

namespace oncejit::test {
namespace {

namespace fs = std::filesystem;
using EntryKind = Manifest::Entry::Kind;

// As version 1 was first written. It never changes: every later release must open it.
constexpr std::string_view golden_manifest = R"({
  "oncejit_manifest": 1,
  "targets": ["sm_90", "gfx942"],
  "templates": [
    {
      "builtin": "rope",
      "specializations": [
        {"T": "bf16", "head_dim": [64, 128], "interleaved": false},
        {}
      ]
    },
    {
      "file": "../kernels/scale.cu",
      "include_dirs": ["include", "/absent/include"],
      "options": ["-DNAME=\"a, ]\""],
      "specializations": []
    },
    {
      "name": "fill",
      "source": [
        "// café",
        ""
      ],
      "specializations": [
        {"n": -3}
      ]
    }
  ]
}
)";
const char* const golden_place = "/checkout/deploy/kernels.json";

std::string replaced_everywhere(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

bool is_subsequence(std::string_view part, std::string_view whole) {
  for (const char letter : whole) {
    if (part.starts_with(letter)) part.remove_prefix(1);
  }
  return part.empty();
}

TEST_CASE("a manifest of the first version is read, and written again byte for byte", "[manifest]") {
  const Manifest expected{
      {Target("sm_90"), Target("gfx942")},
      {{.name = "rope",
        .specializations =
            {{{"T", "bf16"}, {"head_dim", "64"}, {"head_dim", "128"}, {"interleaved", "false"}}, {}}},
       {.kind = EntryKind::file,
        .file = "/checkout/deploy/../kernels/scale.cu",
        .options = {{"/checkout/deploy/include", "/absent/include"}, {"-DNAME=\"a, ]\""}}},
       {.kind = EntryKind::source,
        .name = "fill",
        .source = "// café\n\n",
        .specializations = {{{"n", "-3"}}}}}};
  CHECK(Manifest::parse(golden_manifest, golden_place) == expected);
  CHECK(expected.text(golden_place) == golden_manifest);
}

TEST_CASE("a manifest as people type and save it is read as the clean one", "[manifest]") {
  using Edit = std::pair<std::string, std::string>;
  const auto [from, to] = GENERATE(
      Edit{"\n", "\r\n"}, Edit{"\n", "\r"}, Edit{"  ", "\t"}, Edit{"{\n  \"once", "\xef\xbb\xbf{\"once"},
      Edit{"\n", " // a \"note, ]\n"}, Edit{"\n", " /* a, } */\n"}, Edit{"}\n  ]\n}\n", "},\n  ], // end\n}"},
      Edit{"128]", "128, /* more */ ]"}, Edit{"64", "\"64\""}, Edit{"64", "64.0"}, Edit{"false", "\"false\""},
      Edit{"\"bf16\"", "[\"bf16\"]"}, Edit{": 1,", ": \"1\","});
  const std::string text = replaced_everywhere(std::string(golden_manifest), from, to);
  REQUIRE(text != golden_manifest);
  CHECK(Manifest::parse(text, golden_place) == Manifest::parse(golden_manifest, golden_place));
}

TEST_CASE("a wrong manifest is refused with its file, the line and the fix", "[manifest]") {
  using Case = std::array<std::string, 3>;
  const auto [from, to, message] = GENERATE(
      Case{"\"targets\"", "\"target\"", ":3: a manifest has no field \"target\"; its fields are"},
      Case{"\"options\"", "\"flags\"", ":15: a template has no field \"flags\""},
      Case{"\"n\": -3", "\"n\": 1, \"n\": 2", ":25: \"n\" is given twice; keep one"},
      Case{"-3}", "1.5\n}", ":25: \"n\" takes a whole number"},
      Case{"-3", "null", ":25: \"n\" takes a whole"}, Case{"-3", "[]", ":25: \"n\" lists 0 values"},
      Case{"\"rope\"", "7", ":6: \"builtin\" takes text"},
      Case{"\"rope\"", "\"\"", ":6: \"builtin\" is empty"},
      Case{"sm_90", "sm90", ":3: unknown target 'sm90'"},
      Case{"\"name\"", "\"file\"", ":18: a template has one origin"},
      Case{"[]\n", "{}\n", ":16: \"specializations\" takes a list of objects"},
      Case{": 1,", ": 2,", ":2: \"oncejit_manifest\" is not 1"},
      Case{"oncejit_manifest", "version", ":1: this is no manifest"},
      Case{"false},", "false}", ":9: this is not JSON"}, Case{"[]\n", "[,]\n", ":16: this is not JSON"},
      Case{"128]", "128,,]", ":8: this is not JSON"}, Case{"café", "caf\xe9", ":21: this is not JSON"},
      Case{"  ]\n}\n", std::string("]}\0x", 4), ":28: holds a zero byte"},
      Case{"scale.cu", "scale\\u0000.cu", ":13: \"file\" holds a zero byte"},
      Case{"-3", std::string(100'000, '['), ":25: brackets are nested more than 16 deep"},
      Case{"-3", std::string(16 << 20, ' '), ": it has 16777"});
  const auto text = replaced_everywhere(std::string(golden_manifest), from, to);
  CHECK_THROWS_WITH(Manifest::parse(text, golden_place), ContainsSubstring(golden_place + message));
}

TEST_CASE("adding to a manifest only inserts, whatever its layout, and adding again changes nothing",
          "[manifest]") {
  const Sandbox sandbox;
  const Manifest added{{Target("sm_80"), hopper},
                       {{.name = "rope", .specializations = {{{"n", "1"}}, {{"n", "2"}}}},
                        {.name = "other", .specializations = {{{"n", "3"}}}}}};
  const std::string tokens = GENERATE(
      R"({ "oncejit_manifest" : 1 })", R"({ "oncejit_manifest" : 1 , "targets" : [ ] , "templates" : [ ] })",
      R"({ "templates" : [ { "builtin" : "rope" } , ] , "targets" : "sm_80" , "oncejit_manifest" : 1 })",
      R"({ "oncejit_manifest" : 1 , "targets" : [ "sm_90" , ] , "templates" : [ { "builtin" : "rope" , )"
      R"("specializations" : [ { "n" : 1 } ] } ] })");
  const std::array<std::string_view, 7> gaps{"", "", " ", "\n  ", "\r\n", " // note, ] \n", "/* \" */"};
  std::mt19937 random(7);
  for (int round = 0; round < 25; ++round) {
    std::string before;
    for (const auto token : base::split(tokens, " "))
      before.append(token).append(gaps.at(random() % gaps.size()));
    const auto file = sandbox.write("kernels.json", before);
    added.add_to(file);
    const std::string after = contents_of(file);
    CAPTURE(before, after);
    CHECK(is_subsequence(before, after));

    const Manifest merged = Manifest::read(file);
    std::vector<std::string> lines;
    for (const auto& entry : merged.templates) {
      for (const auto& line : entry.specializations) {
        if (!line.empty()) lines.push_back(entry.name + ' ' + to_string(line));
      }
    }
    CHECK(lines == std::vector<std::string>{"rope n=1", "rope n=2", "other n=3"});
    CHECK(std::ranges::is_permutation(merged.targets, added.targets));
    added.add_to(file);
    CHECK(contents_of(file) == after);
  }
}

struct RecordFixture : DeployFixture {
  [[nodiscard]] Options recording() const {
    Options recorded = options();
    recorded.record = manifest_file();
    return recorded;
  }
  [[nodiscard]] std::vector<Settings> lines() const {
    return Manifest::read(manifest_file()).templates.at(0).specializations;
  }
};

TEST_CASE_METHOD(RecordFixture, "what a run used is warmed from its manifest, after the checkout has moved",
                 "[manifest]") {
  write("old/include/extra.h", "// nothing\n");
  const auto file = write("old/kernels/mark.cu", "#include <extra.h>\n" + std::string(mark_source));
  Engine engine(options());
  const Template loaded = engine.load(file, {{path() / "old/include"}, {"-DUNUSED=1"}});
  const Key key = loaded.specialize({{"n", 1}}).compile(hopper).binary->record.request.key();
  std::ignore = loaded.specialize({{"n", 2}});
  engine.warm(loaded.specializations({{"n", "3"}}), {.targets = {Target("sm_80")}});
  CHECK(mark_of(engine, marked(engine, 4)) == 7004);
  engine.manifest().add_to(path() / "old/deploy/kernels.json");

  fs::rename(path() / "old", path() / "new place");
  const Manifest manifest = Manifest::read(path() / "new place/deploy/kernels.json");
  CHECK(manifest.targets == std::vector{hopper});
  const WarmReport report = Engine(options()).warm(manifest);
  REQUIRE(report.items.size() == 2);
  CHECK(report.failures() == 0);
  CHECK(report.items[0].key == key);
  CHECK(report.items[1].key == marked(engine, 4).compile(hopper).binary->record.request.key());
}

TEST_CASE_METHOD(RecordFixture, "ranks that record together, and are then killed, leave every use",
                 "[manifest]") {
  const Baton start;
  std::deque<Forked> ranks;
  for (int rank = 1; rank <= 8; ++rank) {
    ranks.emplace_back([&] {
      Engine engine(recording());
      start.await();
      for (const int n : {9, rank}) marked(engine, n).compile(hopper);
      return std::to_string(::raise(SIGKILL));
    });
  }
  for (int rank = 1; rank <= 8; ++rank) start.pass();
  for (auto& rank : ranks) CHECK(rank.result() == "signal 9");
  std::vector<Settings> expected;
  for (int n = 1; n <= 9; ++n) expected.push_back({{"n", std::to_string(n)}});
  CHECK(std::ranges::is_permutation(lines(), expected));
}

TEST_CASE_METHOD(RecordFixture, "recording adds no line that a person's own already stands for",
                 "[manifest]") {
  std::ignore = manifest_of("{\"n\": [1, \"0x2\"]} // mine\n");
  Engine engine(recording());
  const Template loaded = engine.load(path() / "mark.cu");
  loaded.specialize({{"n", 2}}).compile(hopper);
  CHECK(lines().size() == 1);
  loaded.specialize({{"n", 2}, {"base", 8000}}).compile(hopper);
  CHECK(lines().size() == 2);
  CHECK_THAT(contents_of(manifest_file()), ContainsSubstring("]}, // mine\n"));
}

TEST_CASE_METHOD(RecordFixture,
                 "a file that is no manifest is left alone, and gets the uses once it is mended",
                 "[manifest]") {
  write(manifest_file(), "{\"oncejit_manifest\": 1, half an edit");
  {
    Engine engine(recording());
    for (const int n : {1, 2}) marked(engine, n).compile(hopper);
    CHECK(contents_of(manifest_file()) == "{\"oncejit_manifest\": 1, half an edit");
    REQUIRE(log_lines().size() == 1);
    CHECK_THAT(log_lines()[0], ContainsSubstring("kernels.json:1: this is not JSON"));
    write(manifest_file(), "{\"oncejit_manifest\": 1}");
  }
  CHECK(lines().size() == 2);
}

TEST_CASE_METHOD(RecordFixture, "a template that is not UTF-8 is left out with a warning, and the rest go in",
                 "[manifest]") {
  Engine engine(recording());
  engine.load_source("old", "// caf\xe9\n" + std::string(mark_source)).specialize({{"n", 1}}).compile(hopper);
  marked(engine, 2).compile(hopper);
  CHECK(log_lines().size() == 1);
  CHECK(lines() == std::vector<Settings>{{{"n", "2"}}});
}

TEST_CASE_METHOD(RecordFixture, "ONCEJIT_RECORD writes through a link, and keeps the file's permissions",
                 "[manifest]") {
  const auto real = write("private/list.json", "");
  fs::permissions(real, fs::perms(0640));
  fs::create_symlink(real, manifest_file());
  const auto finished =
      run_deployed({"fetch", write("mark.cu", mark_source), "sm_90"}, {{"ONCEJIT_RECORD", manifest_file()}});
  CHECK(finished.errors.empty());
  CHECK(fs::is_symlink(manifest_file()));
  CHECK(fs::status(real).permissions() == fs::perms(0640));
  CHECK(files_under(real.parent_path()).size() == 1);
  CHECK_THAT(contents_of(real), ContainsSubstring("\"file\": \"mark.cu\""));
}

}  // namespace
}  // namespace oncejit::test
