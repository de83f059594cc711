// What the compilers make of the built-in templates, which takes no GPU.
#include <algorithm>
#include <functional>
#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "jit/compilers/listing.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::uint64_t resource(const EntryPoint& entry, const std::string& name) {
  return std::map(entry.resources.begin(), entry.resources.end()).at(name);
}

void check_amd_code(const Target& target, const std::function<std::vector<Kernel>(const Template&)>& choose) {
  require_compiler(Platform::hip);
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const bool cdna = target.name().starts_with("gfx9");
  for (const auto& name : Engine::builtins()) {
    for (const Kernel& kernel : choose(engine.builtin(name))) {
      INFO(name << '<' << to_string(kernel.settings()) << "> for " << target.name());
      const auto binary = kernel.compile(target).binary;
      const EntryPoint& first = binary->entry_points.front();
      CHECK(std::ranges::any_of(jit::instructions_in(binary->listing, Platform::hip), [&](const auto& each) {
        return each.function == first.symbol &&
               each.name == (cdna ? "global_load_dwordx4" : "global_load_b128");
      }));
      for (const auto& entry : binary->entry_points) {
        INFO(entry.name);
        CHECK((resource(entry, "matrix_instructions") > 0) == (entry.name == "paged_attention"));
        CHECK(resource(entry, "spill_bytes") == 0);
        CHECK(resource(entry, "stack_bytes") == 0);
        CHECK(resource(entry, "shared_bytes") <= 64 * 1024);
        CHECK(resource(entry, "warp_size") == (cdna ? 64 : 32));
      }
    }
  }
  CHECK(sandbox.log_lines().empty());
}

}  // namespace

TEST_CASE("every specialization of every built-in has wide loads and no spills on AMD", "[.whole_domain]") {
  check_amd_code(Target(GENERATE("gfx90a", "gfx942", "gfx1100")),
                 [](const Template& each) { return each.specializations(); });
}

// The sanitizers do not change what a compiler makes.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/// Few specializations, in which each parameter that is not tunable still takes each of its values.
static std::vector<Kernel> across_the_domain(const Template& builtin) {
  std::vector<Kernel> kernels;
  for (std::size_t turn = 0, turns = 1; turn < turns; ++turn) {
    Settings settings;
    for (const auto& parameter : builtin.parameters()) {
      if (parameter.tunable) continue;
      turns = std::max(turns, parameter.values.size());
      settings.emplace_back(parameter.name, parameter.values[turn % parameter.values.size()]);
    }
    kernels.push_back(builtin.specialize_text(settings));
  }
  return kernels;
}

TEST_CASE("every built-in has wide loads and no spills on AMD", "[builtins]") {
  check_amd_code(Target(GENERATE("gfx90a", "gfx942", "gfx1100")), across_the_domain);
}

TEST_CASE("attention for gfx942 is refused without its matrix instruction", "[builtins]") {
  require_compiler(Platform::hip);
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const auto without =
      engine.builtin("paged_attention",
                     {.compiler_options = {"-D__builtin_amdgcn_mfma_f32_16x16x16f16(a,b,sums,...)=sums"}});
  CHECK_THROWS_WITH(
      without.specialize({{"T", f16}, {"Cache", "same"}, {"head_dim", 64}}).compile(Target("gfx942")),
      ContainsSubstring("v_mfma is expected, but the code of paged_attention for gfx942 has none"));
}

TEST_CASE("every built-in compiles for NVIDIA without a warning", "[builtins]") {
  require_compiler(Platform::cuda);
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  for (const auto& name : Engine::builtins()) {
    CHECK(engine.builtin(name).specializations({{"T", "bf16"}}).back().compile(Target("sm_80")).outcome ==
          Outcome::compiled);
  }
  CHECK(sandbox.log_lines().empty());
}
#endif

}  // namespace oncejit::test
