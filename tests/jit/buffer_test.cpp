#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "support/sandbox.hpp"

namespace oncejit::test {

TEST_CASE("a copy of part of a buffer touches only that part, and never runs past the end", "[buffer]") {
  const Sandbox sandbox;
  const Engine engine(sandbox.options(GENERATE(from_range(backends()))));
  Buffer buffer = engine.upload(std::vector{0, 1, 2, 3});
  std::vector part{8, 9};
  const auto bytes = std::as_writable_bytes(std::span(part));
  buffer.write_at(1, bytes);
  CHECK(buffer.read<int>() == std::vector{0, 8, 9, 3});
  buffer.read_at(2, bytes);
  CHECK(part == std::vector{9, 3});
  CHECK_THROWS_AS(buffer.write_at(3, bytes), Error);
  CHECK_THROWS_AS(buffer.read_at(SIZE_MAX, bytes), Error);
}

}  // namespace oncejit::test
