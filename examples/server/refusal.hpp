#pragma once

#include <sstream>
#include <stdexcept>

namespace server {

/// Something that the server was given is wrong: an option, a checkpoint or a request.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Refusal(text.str());
}

}  // namespace server
