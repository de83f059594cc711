#include "base/files.hpp"

#include <sys/stat.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using Catch::Matchers::ContainsSubstring;
namespace base = oncejit::base;

TEST_CASE("reading refuses a file past the limit, a folder and a pipe, by name") {
  const base::TemporaryDir dir;
  base::write_file(dir.path() / "long", "12345");
  REQUIRE(::mkfifo((dir.path() / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(base::read_file(dir.path() / "long", 4), ContainsSubstring("long: it has 5 bytes"));
  CHECK_THROWS_WITH(base::read_file(dir.path(), 4), ContainsSubstring("not a regular file"));
  CHECK_THROWS_WITH(base::read_file(dir.path() / "pipe", 4), ContainsSubstring("not a regular file"));
}
