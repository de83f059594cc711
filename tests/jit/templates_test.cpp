#include <algorithm>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.hpp"
#include "jit/source/shape_names.hpp"
#include "support/sandbox.hpp"

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using namespace oncejit;

namespace {

struct TemplateFixture {
  /// The declarations start on line 2.
  Template declare(const std::string& declarations) {
    return engine.load(sandbox.write("k.cu", "#pragma oncejit kernel k\n" + declarations + "\n"));
  }
  [[nodiscard]] std::string at_line(int line) const {
    return base::format("{}/k.cu:{}: ", sandbox.path().native(), line);
  }

  test::Sandbox sandbox;
  Engine engine{sandbox.options()};
};

}  // namespace

TEST_CASE_METHOD(TemplateFixture, "domains are lists and ranges, and bound the number of binaries",
                 "[templates]") {
  const Template loaded = declare(R"(#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize head_dim: 16..64 step 16 0 -2..-1
#pragma oncejit specialize act: Act::gelu Act::silu
#pragma oncejit specialize block_size: 256 128 512 tunable
#pragma oncejit kernel ns::other)");
  CHECK(loaded.name() == "k");
  CHECK(loaded.entry_points() == std::vector<std::string>{"k", "ns::other"});
  CHECK(loaded.parameters()[1].values == std::vector<std::string>{"16", "32", "48", "64", "0", "-2", "-1"});
  CHECK(loaded.bound() == 3 * 7 * 2 * 3);
  CHECK(loaded.specializations().size() == 3 * 7 * 2);
  CHECK(loaded.specializations({{"T", "f16"}, {"block_size", "128"}, {"block_size", "512"}}).size() ==
        7 * 2 * 2);
  CHECK(loaded.allows({"head_dim", -2}));
  CHECK_FALSE(loaded.allows({"head_dim", 17}));

  const Kernel kernel = loaded.specialize({{"act", "Act::silu"}, {"head_dim", 48}, {"T", bf16}});
  CHECK(to_string(kernel.settings()) == "T=bf16 head_dim=48 act=Act::silu block_size=256");
  CHECK(kernel.integer("block_size") == 256);
  CHECK(engine.counters().compiles == 0);
}

TEST_CASE_METHOD(TemplateFixture, "each choice of values is one specialization, however it is asked for",
                 "[templates]") {
  const Template loaded = declare(R"(#pragma oncejit specialize a: 1..64
#pragma oncejit specialize b: false true
#pragma oncejit specialize c: 0..35 step 7)");
  std::mt19937 random(3);
  const auto all = loaded.specializations();
  REQUIRE(all.size() == loaded.bound());
  for (int round = 0; round < 300; ++round) {
    const auto a = 1 + (random() % 64);
    const bool b = random() % 2 == 0;
    const auto c = 7 * (random() % 6);
    std::vector<Setting> settings{{"a", a}, {"b", b}, {"c", c}};
    std::ranges::shuffle(settings, random);
    const Kernel kernel = loaded.specialize(settings);
    CHECK(to_string(kernel.settings()) == base::format("a={} b={} c={}", a, b, c));
    CHECK(std::ranges::count(all, kernel) == 1);
    CHECK(loaded.specialize_text(kernel.settings()) == kernel);
  }
}

TEST_CASE("names of shapes are told from names of tiles and model constants", "[templates]") {
  for (const char* name :
       {"seq_len", "seqlen",         "SEQ_LEN",    "SeqLen",      "kMaxSeqLen", "sequence_length",
        "sl",      "num_tokens",     "n_tokens",   "token_count", "batch_size", "BATCH",
        "bs",      "num_heads",      "n_kv_heads", "n_qh",        "num_pages",  "stride_q",
        "kv_len",  "context_length", "n_rows",     "numel",       "alignment",  "length"}) {
    INFO(name);
    CHECK(jit::names_a_shape(name));
  }
  for (const char* name :
       {"head_dim", "HEAD_DIM", "block_size", "BLOCK_M", "heads_per_group", "tokens_per_block", "page_size",
        "T", "hidden_size", "num_warps", "num_stages", "tile_rows", "is_causal", "batch_first", "width"}) {
    INFO(name);
    CHECK_FALSE(jit::names_a_shape(name));
  }
}

TEST_CASE_METHOD(TemplateFixture, "a wrong declaration gets its file, its line and the fix", "[templates]") {
  const auto [declaration, message] = GENERATE(table<std::string, std::string>({
      {"specialize seq_len: 1 2", "pass seq_len to the kernel as an argument"},
      {"specialize a: 1..65", "more than 64 values"},
      {"specialize a: 0..9223372036854775807", "more than 64 values"},
      {"specialize a: 8..1", "no rising range"},
      {"specialize a: 1..8 step 0", "no rising range"},
      {"specialize a: 1..8 step", "no rising range"},
      {"specialize a: 1 1", "lists 1 twice"},
      {"specialize a: 1 f16", "different kinds"},
      {"specialize a: 0.5", "pass a fraction to the kernel as an argument"},
      {"specialize a: tunable 1", "goes after the last value"},
      {"specialize T: float unsigned char", "'unsigned char' would be two values"},
      {"specialize T: long long", "write i8 to i64"},
      {"specialize a:", "has no values"},
      {"specialize a 1 2", "NAME: VALUE"},
      {"specialize a:\xc2\xa0"
       "1",
       "no-break space"},
      {"specialise a: 1", "write kernel, specialize or expect"},
      {"kernel k", "declared twice"},
      {"kernel k<int>", "give the name alone"},
      {"expect sm90: mma", "unknown target 'sm90'"},
      {"expect k: mma", "names no target"},
  }));
  CHECK_THROWS_WITH(declare("#pragma oncejit " + declaration),
                    StartsWith(at_line(2)) && ContainsSubstring(message));
}

TEST_CASE_METHOD(TemplateFixture, "a mistyped pragma is refused, not ignored", "[templates]") {
  for (const char* pragma : {" OnceJIT specialize", " oncejit: specialize", "\xc2\xa0oncejit specialize",
                             " oncejit\xc2\xa0specialize"}) {
    CHECK_THROWS_WITH(declare(base::format("#pragma{} a: 1", pragma)), StartsWith(at_line(2)));
  }
  CHECK_NOTHROW(declare("#pragma once\n#pragma oncejitter"));
}

TEST_CASE_METHOD(TemplateFixture, "a type is asked for by the name that declared it", "[templates]") {
  const Template loaded = declare("#pragma oncejit specialize T: float int");
  CHECK(loaded.specialize({{"T", "float"}}) == loaded.specialize({{"T", f32}}));
  CHECK(loaded.allows({"T", "int"}));
  CHECK_THROWS_WITH(loaded.specialize({{"T", "double"}}), ContainsSubstring("T is double"));
}

TEST_CASE_METHOD(TemplateFixture, "parameters in another order are refused, in any case style and any file",
                 "[templates]") {
  const std::string declarations =
      "#pragma oncejit specialize tile_m: 1\n#pragma oncejit specialize tile_n: 2\n";
  for (const char* head : {"int TILE_N, int TILE_M", "int TileN, int other", "int other, int tile_m",
                           "class T = Pair<int, int>, int tile_m = 1 << 2, int tile_n = 0"}) {
    const std::string kernel = base::format("template <{}>\n__global__ void k() {{}}", head);
    CHECK_THROWS_WITH(declare(declarations + kernel), StartsWith(at_line(5) + "k takes <"));
    sandbox.write("k.cuh", kernel);
    CHECK_THROWS_WITH(declare(declarations + "#include \"k.cuh\""), ContainsSubstring("k.cuh:2: k takes <"));
  }
  for (const char* text : {
           "template <int m, int n> __global__ void k(int tile_n, int tile_m) {}",
           "template <int tile_m = f(1, 2), Of<int, tile_m> tile_n, int area = tile_n * tile_m> __global__ "
           "void k();",
           "template <int tile_n, int tile_m> __device__ void k();",
           "template <int tile_n, int tile_m> __global__ void other() { k(); }",
       }) {
    CHECK_NOTHROW(declare(declarations + text));
  }
}

TEST_CASE_METHOD(TemplateFixture, "a template that would be misread is refused", "[templates]") {
  CHECK_THROWS_WITH(engine.load_source("none", "__global__ void k() {}"),
                    ContainsSubstring("add '#pragma oncejit kernel NAME'"));
  CHECK_THROWS_WITH(declare("#if 0\n#pragma oncejit specialize a: 1\n#endif"),
                    StartsWith(at_line(3)) && ContainsSubstring("cannot be conditional"));
  CHECK_THROWS_WITH(
      declare("#pragma oncejit specialize a: 1\n#pragma oncejit specialize b: 2\n"
              "template <int b, int a>\n__global__ void __launch_bounds__(a) k() {}"),
      StartsWith(at_line(5)) && ContainsSubstring("k takes <b, a>, but the declarations give <a, b>"));
  CHECK_THROWS_WITH(engine.load(sandbox.write("wide.cu", std::string_view("\xff\xfe#\0p\0", 6))),
                    ContainsSubstring("save it as UTF-8"));
  CHECK_THROWS_WITH(engine.load(sandbox.path() / "absent.cu"), ContainsSubstring("absent.cu: No such file"));
  CHECK_THROWS_WITH(engine.builtin("rpoe"), ContainsSubstring("there are: ") && ContainsSubstring("rope"));
}

TEST_CASE_METHOD(TemplateFixture, "wrong values get the declaration's file and line, and what it allows",
                 "[templates]") {
  const Template loaded =
      declare("#pragma oncejit specialize T: f16 f32\n#pragma oncejit specialize head_dim: 0 64");
  CHECK_THROWS_WITH(loaded.specialize({{"T", f16}, {"head_dim", 65}}),
                    at_line(3) + "head_dim is 65, which its declaration does not list; give one of 0 64");
  CHECK_THROWS_WITH(loaded.specialize({{"T", f16}, {"head_dim", false}}),
                    ContainsSubstring("head_dim is false"));
  CHECK_THROWS_WITH(loaded.specialize({{"T", bf16}, {"head_dim", 64}}), StartsWith(at_line(2) + "T is bf16"));
  CHECK_THROWS_WITH(loaded.specialize({{"T", f16}}), at_line(3) + "head_dim has no value; give one of 0 64");
  CHECK_THROWS_WITH(loaded.specialize({{"T", f16}, {"T", f16}}), StartsWith(at_line(2) + "T is given twice"));
  CHECK_THROWS_WITH(loaded.specialize({{"seq_len", 5}}),
                    StartsWith(at_line(2) + "k has no parameter 'seq_len'; it declares T, head_dim"));
  CHECK_THROWS_WITH(loaded.specializations()[0].entry("q"),
                    at_line(1) + "k has no kernel 'q'; it declares k");
}

TEST_CASE_METHOD(TemplateFixture, "input past a limit is refused", "[templates]") {
  CHECK_THROWS_WITH(declare(std::string(std::size_t{4} << 20U, ' ')),
                    ContainsSubstring("the limit is 4194304"));
  CHECK_THROWS_WITH(engine.load_source("big", std::string((std::size_t{4} << 20U) + 1, ' ')),
                    ContainsSubstring("the limit is"));

  std::string wide;
  for (int i = 0; i < 6; ++i) wide += base::format("#pragma oncejit specialize p{}: 1..64\n", i);
  CHECK_THROWS_WITH(declare(wide), ContainsSubstring("4294967296 specializations"));
  CHECK_THROWS_WITH(declare(wide.substr(0, wide.size() / 2)).specializations(),
                    ContainsSubstring("more than 100000"));

  for (int depth = 1; depth <= 101; ++depth)
    sandbox.write(base::format("{}.h", depth), base::format("#include \"{}.h\"", depth + 1));
  CHECK_NOTHROW(declare("#include \"2.h\""));
  CHECK_THROWS_WITH(declare("#include \"1.h\""), ContainsSubstring("may nest 100 deep"));
}
