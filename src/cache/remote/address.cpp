#include "cache/remote/address.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace oncejit::cache {
namespace {

[[noreturn]] void refuse_address(std::string_view cause) {
  base::fail(Errc::invalid_argument,
             "ONCEJIT_REMOTE: {}; write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or with "
             "rediss:// for TLS",
             cause);
}

template <class Number>
bool read_number(std::string_view text, Number& number, int radix = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, radix);
  return error == std::errc() && end == text.data() + text.size();
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      if (i + 2 >= text.size() || !read_number(text.substr(i + 1, 2), byte, 16))
        refuse_address("a percent sign in the user or the password is not spelt %25");
      i += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

/// Takes what stands before `text[end]` off its front, and that one letter.
std::string_view take_until(std::string_view& text, std::size_t end) {
  const auto taken = text.substr(0, end);
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

}  // namespace

Address Address::parse(std::string_view text) {
  text = base::trim(text);
  Address address;
  const std::string scheme = base::lower_case(take_until(text, text.find(':')));
  address.tls = scheme == "rediss" || scheme == "valkeys";
  if ((!address.tls && scheme != "redis" && scheme != "valkey") || !text.starts_with("//"))
    refuse_address("its scheme is not known");
  text.remove_prefix(2);

  // The last `@`, so that a password may hold any letter but `%` as it is.
  if (const auto at = text.rfind('@'); at != std::string_view::npos) {
    auto login = take_until(text, at);
    if (const auto colon = login.find(':'); colon != std::string_view::npos)
      address.user = percent_decoded(take_until(login, colon));
    address.password = percent_decoded(login);
  }

  auto server = take_until(text, text.find('/'));
  if (!text.empty() && !read_number(text, address.database)) refuse_address("its database is not a number");
  if (server.starts_with('[')) {
    const auto bracket = server.find(']');
    if (bracket == std::string_view::npos) refuse_address("its host lacks a closing bracket");
    address.host = take_until(server, bracket).substr(1);
    if (!take_until(server, server.find(':')).empty()) refuse_address("no colon precedes its port");
  } else {
    address.host = take_until(server, server.find(':'));
  }
  if (!server.empty() && (!read_number(server, address.port) || address.port == 0))
    refuse_address("its port is not a number from 1 to 65535");
  address.host = base::lower_case(address.host);
  if (address.host.empty() ||
      address.host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.:") != std::string::npos)
    refuse_address("its host is neither a name nor an IP address");
  return address;
}

std::string Address::name() const {
  return base::format("{}://{}:{}/{}", tls ? "rediss" : "redis",
                      host.find(':') == std::string::npos ? host : '[' + host + ']', port, database);
}

}  // namespace oncejit::cache
