#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/files.hpp"

namespace oncejit::cache {

/// Why someone other than this user and root could have written an open file or folder, if anyone could.
std::optional<std::string> distrust(const base::File& file, const struct stat& status);

}  // namespace oncejit::cache
