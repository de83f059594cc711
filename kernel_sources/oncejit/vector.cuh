// Wide loads and stores. A memory-bound kernel reaches the memory's speed only with 16 bytes an access.
#pragma once

#include <oncejit/types.cuh>

namespace oncejit {

/// How many `T` fill one 16-byte access.
template <class T>
constexpr int vector_width = 16 / sizeof(T);

namespace detail {
constexpr int vector_alignment(int bytes) { return bytes < 16 ? bytes : 16; }
}  // namespace detail

/// `count` values in registers. `count` is a power of two, and at least 2 for the 16-bit floats.
template <class T, int count = vector_width<T>>
struct alignas(detail::vector_alignment(sizeof(T) * count)) Vector {
  T values[count];

  ONCEJIT_DEVICE T& operator[](int index) { return values[index]; }
  ONCEJIT_DEVICE T operator[](int index) const { return values[index]; }
  /// Sets the values at `index`, which is even, and after it.
  ONCEJIT_DEVICE void set_two(int index, T first, T second) {
    values[index] = first, values[index + 1] = second;
  }
};

/// 16-bit floats stay two to a register until they are used. Were they split as they are loaded, the thread
/// would wait for each load before it issued the next.
template <class Format, int count>
struct alignas(detail::vector_alignment(2 * count)) Vector<Float16<Format>, count> {
  u32 words[count / 2];

  ONCEJIT_DEVICE float operator[](int index) const { return Format::widen_half(words[index / 2], index % 2); }
  ONCEJIT_DEVICE void set_two(int index, float first, float second) {
    words[index / 2] = Format::narrow_two(first, second);
  }
};

/// `from` is aligned to the vector's size, or to 16 bytes if that is less.
template <class T, int count = vector_width<T>>
ONCEJIT_DEVICE Vector<T, count> load(const T* from) {
  return *reinterpret_cast<const Vector<T, count>*>(from);
}

/// The same with only `T`'s own alignment, in several loads. It touches nothing outside the vector.
template <class T, int count = vector_width<T>>
ONCEJIT_DEVICE Vector<T, count> load_unaligned(const T* from) {
  Vector<T, count> vector;
  if constexpr (sizeof(T) != 2 || count == 1) {
#pragma unroll
    for (int i = 0; i < count; ++i) vector[i] = from[i];
  } else {
    // Two elements lie outside the aligned words: the last, and the first or else the last but one.
    const u32 odd = reinterpret_cast<u64>(from) / 2 % 2;
    const auto* halves = reinterpret_cast<const u16*>(from);
    u32 words[count / 2 + 1];
    words[0] = words[count / 2] = halves[odd ? 0 : count - 2] | u32{halves[count - 1]} << 16;
#pragma unroll
    for (int i = 1; i < count / 2; ++i) words[i] = reinterpret_cast<const u32*>(halves + odd)[i - 1];
    u32 joined[count / 2];
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      const u32 straddling = (i == 0 ? 0x10 : 0x32) | (i + 1 < count / 2 ? 0x5400 : 0x7600);
      joined[i] = __byte_perm(words[i], words[i + 1], odd ? straddling : 0x7654);
    }
    memcpy(&vector, joined, sizeof joined);
  }
  return vector;
}

/// `load` for global memory that is read once, which then pushes nothing out of the nearest cache.
template <class T, int count = vector_width<T>>
ONCEJIT_DEVICE Vector<T, count> load_once(const T* from) {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) * count == 16) {
    u32 words[4];
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
    Vector<T, count> vector;
    memcpy(&vector, words, sizeof words);
    return vector;
  }
#endif
  return load<T, count>(from);
}

template <class T, int count>
ONCEJIT_DEVICE void store(T* to, const Vector<T, count>& vector) {
  auto& place = *reinterpret_cast<Vector<T, count>*>(to);  // clang checks alignment here, not in `=`
  place = vector;
}

template <class To, class From, int count>
ONCEJIT_DEVICE Vector<To, count> convert(const Vector<From, count>& from) {
  Vector<To, count> to;
#pragma unroll
  for (int i = 0; i < count; i += 2) to.set_two(i, from[i], from[i + 1]);
  return to;
}

}  // namespace oncejit
