#include "cache/trust.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/fork.hpp"
#include "base/text.hpp"

namespace oncejit::cache {
namespace {

/// Many systems give each user a group of their own, of the same name, and then default to umask 002.
bool is_private_group(uid_t user_id, gid_t group_id) {
  // The user database may be across a network, and every hit asks the same question.
  static std::atomic<std::uint64_t> last_accepted{~std::uint64_t{0}};
  const auto question = std::uint64_t{user_id} << 32U | group_id;
  if (last_accepted == question) return true;

  const base::NoFork no_fork;  // the look-ups take the C library's locks
  std::vector<char> user_text(16384);
  std::vector<char> group_text(16384);
  passwd user{};
  passwd* found_user = nullptr;
  group members{};
  group* found_group = nullptr;
  ::getpwuid_r(user_id, &user, user_text.data(), user_text.size(), &found_user);
  ::getgrgid_r(group_id, &members, group_text.data(), group_text.size(), &found_group);
  if (found_user == nullptr || found_group == nullptr) return false;

  const std::string_view name = user.pw_name;
  if (user.pw_gid != group_id || name != members.gr_name) return false;
  for (char** member = members.gr_mem; *member != nullptr; ++member) {
    if (name != *member) return false;
  }
  last_accepted = question;
  return true;
}

}  // namespace

std::optional<std::string> distrust(const base::File& file, const struct stat& status) {
  const uid_t user = ::geteuid();
  if (status.st_uid != user && status.st_uid != 0) return base::format("user {} owns it", status.st_uid);
  if ((status.st_mode & S_IWOTH) != 0) return "every user can write it";
  if ((status.st_mode & S_IWGRP) == 0) return std::nullopt;
  // With an access control list, the group's bits stand for everyone on the list.
  if (::fgetxattr(file.descriptor(), "system.posix_acl_access", nullptr, 0) > 0)
    return "its access control list lets others write it";
  if (!is_private_group(user, status.st_gid)) return base::format("group {} can write it", status.st_gid);
  return std::nullopt;
}

}  // namespace oncejit::cache
