// Wide loads and stores. A memory-bound kernel reaches the memory's speed only with 16 bytes an access.
#pragma once

#include <oncejit/types.cuh>

namespace oncejit {

/// How many `T` fill one 16-byte access.
template <class T>
constexpr int vector_width = 16 / sizeof(T);

/// `count` values in registers. Its size in bytes is a power of two.
template <class T, int count = vector_width<T>>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  T values[count];

  ONCEJIT_DEVICE T& operator[](int index) { return values[index]; }
  ONCEJIT_DEVICE const T& operator[](int index) const { return values[index]; }
};

/// `from` is aligned to the vector's size, or to 16 bytes if that is less.
template <class T, int count = vector_width<T>>
ONCEJIT_DEVICE Vector<T, count> load(const T* from) {
  // Here and in `store`, the reference makes clang check the alignment on the emulator.
  const auto& place = *reinterpret_cast<const Vector<T, count>*>(from);
  return place;
}

template <class T, int count>
ONCEJIT_DEVICE void store(T* to, const Vector<T, count>& vector) {
  auto& place = *reinterpret_cast<Vector<T, count>*>(to);
  place = vector;
}

template <class To, class From, int count>
ONCEJIT_DEVICE Vector<To, count> convert(const Vector<From, count>& from) {
  Vector<To, count> to;
#pragma unroll
  for (int i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  return to;
}

}  // namespace oncejit
