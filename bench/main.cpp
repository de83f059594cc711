// Every benchmark gives oncejit's time in the Time column, and its floor from the same run among the
// counters.
#include <cstdio>
#include <span>

#include "gpu.hpp"

int main(int count, char** words) try {
  const std::span arguments(words, static_cast<std::size_t>(count));
  if (count == 3 && std::string_view(arguments[1]) == "--probe") return bench::run_probe(arguments[2]);

  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 1;
  for (const auto& device : bench::engine().devices())
    benchmark::AddCustomContext("gpu" + std::to_string(device.index), device.name);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "oncejit_bench: %s\n", error.what());
  return 1;
}
