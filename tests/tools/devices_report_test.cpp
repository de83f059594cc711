// What doctor and show say of devices and of their code. A sanitizer lets no library be preloaded, and sees
// doctor at work in compiling_test.cpp.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

#include "fake_hip/required.hpp"
#include "tools/cli_fixture.hpp"

namespace oncejit::test {
namespace {

json last_device(const base::Finished& doctor) { return json::parse(doctor.output).at("checks").back(); }

}  // namespace

TEST_CASE_METHOD(CliFixture, "doctor checks every built-in against float64 with 64 lanes", "[cli]") {
  environment["ONCEJIT_EMULATE"] = "64";
  const json device = last_device(run({"doctor", "--json"}));
  std::string names;
  for (const auto& operation : device.at("operations")) {
    INFO(operation.dump());
    CHECK(operation.at("status") == "ok");
    CHECK(!operation.contains("bytes_per_second"));
    names += '\n' + operation.at("name").get<std::string>();
  }
  for (const auto& name : Engine::builtins()) CHECK_THAT(names, ContainsSubstring('\n' + name));
}

TEST_CASE_METHOD(CliFixture,
                 "doctor times an AMD GPU, and faults every operation that it supports and gets wrong",
                 "[cli]") {
  std::filesystem::create_symlink(the_hip_double(), path() / "libamdhip64.so");
  environment["LD_PRELOAD"] = "./libamdhip64.so";          // the variable cannot hold a path with a space
  environment["FAKE_HIP_FIRST_ARCHITECTURE"] = "gfx1030";  // which has no matrix units
  const auto finished = run({"doctor", "--json"});
  CHECK(finished.status == 1);
  CHECK_THAT(finished.errors, ContainsSubstring("2 faults: device 0, device 1"));
  const json device = last_device(finished);
  CHECK(device.at("detail") == "Double 1 (gfx942:sramecc+:xnack-), with warps of 64 lanes");
  std::map<std::string, std::uint64_t> speeds;
  for (const auto& operation : device.at("operations")) {
    CHECK(operation.at("status") == "fault");
    CHECK_THAT(operation.at("detail"), ContainsSubstring("and float64 gives"));
    speeds[operation.at("name")] = operation.value("bytes_per_second", 0ULL);
  }
  // The double has two multiprocessors, so a tensor has 4 MiB, and it takes a millisecond for a launch.
  CHECK(speeds.at("gated (SwiGLU)") == 3 * (4ULL << 20U) * 1000);

  const json checks = json::parse(finished.output).at("checks");
  for (const auto& operation : checks.at(checks.size() - 2).at("operations")) {
    INFO(operation.dump());
    const bool attention = operation.at("name").get<std::string>().starts_with("paged_attention");
    CHECK(operation.at("status") == (attention ? "unsupported" : "fault"));
  }
}

TEST_CASE_METHOD(
    CliFixture,
    "show gives each kernel's warp size, registers, spills, shared memory and matrix instructions", "[cli]") {
  const auto [target, lanes] =
      GENERATE(table<std::string, int>({{"sm_80", 32}, {"gfx942", 64}, {"gfx1100", 32}}));
  require_compiler(Target(target).platform());
  write("products.cu", R"(#pragma oncejit kernel twice never
    __device__ __forceinline__ void multiply(float* sums) {
    #if defined(__CUDACC_RTC__)
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%0, %1}, {%0}, {%0, %1};"
                   : "+r"(((int*)sums)[0]), "+r"(((int*)sums)[1]));
    #elif defined(__GFX9__)
      auto& four = *(float __attribute__((ext_vector_type(4)))*)sums;
      four = __builtin_amdgcn_mfma_f32_16x16x4f32(sums[4], sums[5], four, 0, 0, 0);
    #else
      auto& eight = *(float __attribute__((ext_vector_type(8)))*)sums;
      auto& halves = *(_Float16 __attribute__((ext_vector_type(16)))*)(sums + 8);
      eight = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(halves, halves, eight);
    #endif
    }
    __global__ void twice(float* sums) { multiply(sums), multiply(sums); }
    __global__ void never(float* values) {
      __shared__ float staged[64];
      staged[threadIdx.x] = values[threadIdx.x];
      __syncthreads();
      values[threadIdx.x] = staged[63 - threadIdx.x];
    })");
  const json kernels =
      answer({"show", answer({"compile", "products.cu", "--target", target}).at("key")}).at("entry_points");
  const json& twice = kernels.at(0).at("resources");
  const json& never = kernels.at(1).at("resources");
  CHECK(twice.at("matrix_instructions") == 2);
  CHECK(twice.at("warp_size") == lanes);
  CHECK(twice.at("registers") > 0);
  CHECK(twice.at("spill_bytes") == 0);
  CHECK(never.at("matrix_instructions") == 0);
  CHECK(never.at("shared_bytes") == 256);
}

}  // namespace oncejit::test

#endif
