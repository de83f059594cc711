#include "cache/explain.hpp"

#include "cache/cache_fixture.hpp"
#include "cache/hasher.hpp"

namespace oncejit::test {

namespace {

Explanation explain_against(const Binary& wanted, const std::vector<Binary>& known, bool readable = true) {
  std::vector<Record> records;
  records.reserve(known.size());
  for (const auto& binary : known) records.push_back(binary.record);
  return cache::explain(wanted.record, wanted.sources, records, [&](const Key& key) {
    return readable ? std::optional(*std::ranges::find(known, key, key_of)) : std::nullopt;
  });
}

void change_compiler(Binary& binary, const std::string& compiler) {
  binary.record.compiler = compiler;
  binary.record.request.toolchain = cache::hash_of(compiler);
}

}  // namespace

TEST_CASE("a compile is a first use when nothing is known, and an eviction when its very key is") {
  CHECK(explain_against(sample_binary(), {}) == Explanation{Reason::first_use, "first use", std::nullopt});
  const auto why = explain_against(sample_binary(), {sample_binary(), sample_binary(64)});
  CHECK(why.reason == Reason::evicted);
  CHECK(why.nearest == key_of(sample_binary()));
}

TEST_CASE("each change is explained by its own reason and words") {
  Binary known = sample_binary(64);
  Binary wanted = known;
  Request& request = wanted.record.request;
  const auto expect = [&](Reason reason, const std::string& text, bool readable = true) {
    const auto why = explain_against(wanted, {known}, readable);
    CHECK(name_of(why.reason) == name_of(reason));
    CHECK(why.text == text);
    CHECK(why.nearest == key_of(known));
  };
  SECTION("a parameter") {
    wanted = sample_binary(128);
    expect(Reason::parameter, "head_dim changed from 64 to 128");
  }
  SECTION("the declared parameters") {
    request.parameters[1].first = "width";
    expect(Reason::parameter, "width=64 was added; head_dim=64 was removed");
  }
  SECTION("the template") {
    set_source(wanted, "rope.cu", known.sources[0].text + "// more\n");
    expect(Reason::source, "the template's text changed at line 3");
    expect(Reason::source, "the template or a header changed", false);
  }
  SECTION("a header") {
    set_source(wanted, "detail/config.h", "#define FAST 0\n");
    expect(Reason::header, "header detail/config.h changed");
  }
  SECTION("the set of headers") {
    set_source(known, "old.h", "old");
    set_source(wanted, "new.h", "new");
    expect(Reason::header, "header new.h was added; header old.h was removed");
  }
  SECTION("the options") {
    request.options = {"-DA", "-DB"};
    expect(Reason::options, "the options changed from none to '-DA -DB'");
  }
  SECTION("the target") {
    request.target = "sm_100";
    expect(Reason::target, "the target changed from sm_90 to sm_100");
  }
  SECTION("the platform, which brings its own compiler") {
    request.target = "gfx942";
    change_compiler(wanted, "HIPRTC 6.3");
    expect(Reason::target, "the target changed from sm_90 to gfx942");
  }
  SECTION("the compiler") {
    change_compiler(wanted, "NVRTC 13.1");
    expect(Reason::compiler, "the compiler changed from NVRTC 13.0 to NVRTC 13.1");
  }
  SECTION("the vendor's headers") {
    request.toolchain.bytes[0] ^= 1;
    expect(Reason::compiler, "the vendor's headers or oncejit's release changed");
  }
  SECTION("a header and a parameter") {
    wanted = sample_binary(128);
    set_source(wanted, "detail/config.h", "#define FAST 0\n");
    expect(Reason::header, "header detail/config.h changed; head_dim changed from 64 to 128");
  }
}

TEST_CASE("the nearest known entry has the fewest differences, and is the newest of those") {
  Binary far = sample_binary(32);
  far.record.request.target = "sm_80";
  CHECK(explain_against(sample_binary(128), {sample_binary(64), sample_binary(96), far}).nearest ==
        key_of(sample_binary(96)));
}

TEST_CASE("two binaries have differences exactly when their keys differ") {
  std::mt19937_64 random(3);
  const auto variant = [&] {
    const auto sometimes = [&] { return random() % 5 == 0; };
    Binary binary = sample_binary(sometimes() ? 64 : 128);
    Request& request = binary.record.request;
    if (sometimes()) std::ranges::reverse(request.parameters);
    if (sometimes()) set_source(binary, "detail/config.h", "");
    if (sometimes()) request.sources.bytes[0] ^= 1;
    if (sometimes()) request.options = {"-G"};
    if (sometimes()) request.target = "gfx942";
    if (sometimes()) request.toolchain.bytes[0] ^= 1;
    if (sometimes()) binary.record.name = "renamed";
    return binary;
  };
  for (int round = 0; round < 500; ++round) {
    const Binary before = variant();
    const Binary after = variant();
    REQUIRE(differences(before, after).empty() == (key_of(before) == key_of(after)));
  }
}

}  // namespace oncejit::test
