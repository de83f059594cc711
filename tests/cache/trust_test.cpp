#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cache/cache_fixture.hpp"
#include "cache/encoding.hpp"

namespace oncejit::test {

namespace {

bool is_root() { return ::geteuid() == 0; }

mode_t mode_of(const std::filesystem::path& path) { return static_cast<mode_t>(status(path).permissions()); }

}  // namespace

TEST_CASE_METHOD(CacheFixture,
                 "nothing that others could have written is loaded, unless the folder is shared") {
  const Binary binary = sample_binary();
  store().put(binary);
  const std::array paths{dir, root, root / "entries", file_of(binary).parent_path(), file_of(binary)};
  const auto& path = paths.at(GENERATE(0, 1, 2, 3, 4));
  // Only root can give a file away.
  const int way = is_root() ? GENERATE(0, 1, 2) : 0;
  if (way == 0) REQUIRE(::chmod(path.c_str(), 0757) == 0);
  if (way == 1) REQUIRE(::chown(path.c_str(), 40001, 0) == 0);
  if (way == 2) REQUIRE((::chown(path.c_str(), 0, 40001) == 0 && ::chmod(path.c_str(), 0775) == 0));
  const std::array causes{"every user can write it", "user 40001 owns it", "group 40001 can write it"};

  auto disk = store();
  CHECK_FALSE(disk.find(key_of(binary)).binary);
  CHECK_FALSE(disk.peek(key_of(binary)));
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(path.native() + " is not trusted: " + causes.at(way)) &&
                              ContainsSubstring("ONCEJIT_CACHE_SHARED=1"));
  CHECK_THROWS_WITH(inspector().pack(scratch.path() / "bundle"), ContainsSubstring("is not trusted"));

  options.shared = true;
  CHECK(holds(binary));
}

TEST_CASE_METHOD(CacheFixture, "nothing is written to a folder that is not trusted") {
  create_directory(dir);
  ::chmod(dir.c_str(), 01777);
  auto disk = store();
  CHECK_FALSE(disk.lock(key_of(sample_binary())));
  disk.put(sample_binary());
  disk.add_counters({{"rope", {.compiles = 1}}});
  CHECK(is_empty(dir));
  CHECK(warnings.size() == 1);
}

TEST_CASE_METHOD(CacheFixture,
                 "the user's private group may write the folder, but not others on an access list") {
  const passwd* user = ::getpwuid(::geteuid());
  const group* members = ::getgrgid(::getegid());
  const bool has_private_group =
      user != nullptr && members != nullptr && std::string_view(user->pw_name) == members->gr_name;
  store().put(sample_binary());
  ::chmod(dir.c_str(), 0775);
  CHECK(holds(sample_binary()) == has_private_group);

  // As in linux/posix_acl_xattr.h: version 2, then tag, rights and id of the owner, a user, group, mask and
  // others.
  auto list = cache::Writer::encode(std::uint32_t{2});
  for (const std::uint32_t tag : {0x01, 0x02, 0x04, 0x10, 0x20})
    list += cache::Writer::encode(tag | (tag == 0x20 ? 5U : 7U) << 16U, ::geteuid());
  if (::setxattr(dir.c_str(), "system.posix_acl_access", list.data(), list.size(), 0) == 0) {
    CHECK_FALSE(holds(sample_binary()));
    CHECK_THAT(warnings.back(), ContainsSubstring("access control list"));
  }
}

TEST_CASE_METHOD(CacheFixture,
                 "under umask 0 everyone can read what is stored and nobody else can write it") {
  options.dir = dir / "nested";
  const auto umask = ::umask(0);
  store().put(sample_binary());
  store().add_counters({{"rope", {.compiles = 1}}});
  ::umask(umask);
  CHECK(holds(sample_binary()));
  for (const auto& item : std::filesystem::recursive_directory_iterator(scratch.path()))
    CHECK(mode_of(item) == (item.is_directory() ? 0755 : 0644));
}

TEST_CASE_METHOD(CacheFixture,
                 "users of a shared folder find, store, count and evict together, whatever their umask") {
  options.shared = true;
  ::chmod(scratch.path().c_str(), 0777);
  gid_t second_group = 40002;
  mode_t entry_mode = 0666;
  SECTION("a folder that oncejit makes") {}
  SECTION("a sticky folder") { REQUIRE((create_directory(dir) && ::chmod(dir.c_str(), 01777) == 0)); }
  SECTION("a group's folder, which stays closed to the rest") {
    REQUIRE((create_directory(dir) && (!is_root() || ::chown(dir.c_str(), 0, 40001) == 0) &&
             ::chmod(dir.c_str(), 0775) == 0));
    second_group = 40001;
    entry_mode = 0664;
  }
  const auto store_as = [&](uid_t user, gid_t group, int head_dim) {
    Forked process([&]() -> std::string {
      become_user(user, group);
      ::umask(077);
      if (head_dim > 1 && !holds(sample_binary(head_dim - 1))) return "the other's entry was not found";
      const cache::KeyLock lock = store().lock(key_of(sample_binary(head_dim)));
      store().put(sample_binary(head_dim));
      store().add_counters({{"rope", {.compiles = 1}}});
      return lock && warnings.empty() ? "done" : "refused";
    });
    return process.result();
  };
  options.max_size = 2000;  // one entry
  CHECK(store_as(40001, 40001, 1) == "done");
  CHECK(store_as(40002, second_group, 2) == "done");
  CHECK(store_as(40001, 40001, 3) == "done");
  CHECK(files_under(root / "entries") == std::vector{file_of(sample_binary(3))});
  CHECK(mode_of(file_of(sample_binary(3))) == entry_mode);
  CHECK(store().recent("rope").size() == 3);
  CHECK(inspector().stats().counters.at("rope").compiles == 3);
}

}  // namespace oncejit::test
