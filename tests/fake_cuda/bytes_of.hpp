#pragma once

#include <string>

namespace doubles {

/// A value as the doubles write a kernel's argument down.
template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace doubles
