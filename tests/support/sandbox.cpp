#include "support/sandbox.hpp"

#include <catch2/catch_test_macros.hpp>

#include "base/environment.hpp"
#include "jit/compilers/compiler.hpp"

namespace oncejit::test {

const std::string_view scale_source = R"(#pragma oncejit kernel scale
#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize block_size: 128 64 tunable

template <class T, int block_size>
__global__ void scale(T* out, const T* in, float factor, long long count) {
  const long long i = blockIdx.x * static_cast<long long>(block_size) + threadIdx.x;
  if (i < count) out[i] = in[i] * factor;
}
)";

bool has_gpu() {
  static const bool found = !Engine({.cache_dir = "", .emulate = gpu}).devices().empty();
  return found;
}

std::vector<int> backends() {
  if (base::environment("ONCEJIT_TEST_GPU_ONLY")) return {gpu};
  return has_gpu() ? std::vector{32, 64, gpu} : std::vector{32, 64};
}

void require_gpu() {
  if (!has_gpu() || Engine({.cache_dir = "", .emulate = gpu}).device().target.platform() != Platform::cuda)
    SKIP("needs an NVIDIA GPU");
}

void require_compiler(Platform platform) {
  const Options options = Options().resolved();
  try {
    if (platform == Platform::cuda) jit::find_nvrtc(options.nvrtc.value_or(""));
    if (platform == Platform::hip) jit::find_hiprtc(options.hiprtc.value_or(""));
  } catch (const Error& error) {
    if (base::environment("ONCEJIT_REQUIRE_COMPILERS")) FAIL(error.what());
    SKIP(error.what());
  }
}

std::filesystem::path build_dir() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::filesystem::path Sandbox::write(const std::filesystem::path& name, std::string_view text) const {
  auto file = path() / name;
  std::filesystem::create_directories(file.parent_path());
  base::write_file(file, text);
  return file;
}

Options Sandbox::options(int backend) const {
  return {.cache_dir = cache_dir(),
          .cache_max_size = std::uint64_t{1} << 30U,
          .cache_shared = false,
          .read_only_caches = std::vector<std::filesystem::path>(),
          .remote = "",
          .tuned = true,
          .emulate = backend,
          .frozen = false,
          .record = "",
          .strict = false,
          .log_level = LogLevel::debug,
          .log_sink =
              [journal = journal_](LogLevel level, std::string_view line) {
                const std::scoped_lock lock(journal->mutex);
                journal->lines.emplace_back(level, line);
              },
          .on_event =
              [journal = journal_](const Event& event) {
                const std::scoped_lock lock(journal->mutex);
                journal->events.push_back(event);
              }};
}

std::vector<Event> Sandbox::events(Event::Kind kind) const {
  const std::scoped_lock lock(journal_->mutex);
  std::vector<Event> found = journal_->events;
  std::erase_if(found, [&](const Event& event) { return event.kind != kind; });
  return found;
}

std::vector<std::string> Sandbox::log_lines(LogLevel least) const {
  const std::scoped_lock lock(journal_->mutex);
  std::vector<std::string> found;
  for (const auto& [level, line] : journal_->lines) {
    if (level >= least) found.push_back(line);
  }
  return found;
}

}  // namespace oncejit::test
