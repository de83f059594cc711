#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace oncejit::cli {

using Variables = std::map<std::string, std::int64_t, std::less<>>;

/// Integers, names, `+ - * /` with the usual precedence, parentheses, and `cdiv(a, b)`, which rounds up.
/// Anything else, and an overflow, throws `Errc::invalid_argument`.
std::int64_t evaluate(std::string_view expression, const Variables& variables);

}  // namespace oncejit::cli
