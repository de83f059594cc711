// Mathematical functions, from the C library, and bit intrinsics. The fast forms are the accurate ones here.
#pragma once

// clang-format off
// The overload for float is a template, so that an integer argument picks the one for double.
#define ONCEJIT_UNARY(name)                                            \
  extern "C" { double name(double); float name##f(float); }            \
  template <class = void> float name(float x) { return name##f(x); }
#define ONCEJIT_BINARY(name)                                           \
  extern "C" { double name(double, double); float name##f(float, float); } \
  template <class = void> float name(float x, float y) { return name##f(x, y); }
ONCEJIT_UNARY(exp) ONCEJIT_UNARY(exp2) ONCEJIT_UNARY(exp10) ONCEJIT_UNARY(expm1) ONCEJIT_UNARY(sqrt)
ONCEJIT_UNARY(log) ONCEJIT_UNARY(log2) ONCEJIT_UNARY(log10) ONCEJIT_UNARY(log1p) ONCEJIT_UNARY(cbrt)
ONCEJIT_UNARY(sin) ONCEJIT_UNARY(cos) ONCEJIT_UNARY(tan) ONCEJIT_UNARY(asin) ONCEJIT_UNARY(acos)
ONCEJIT_UNARY(atan) ONCEJIT_UNARY(sinh) ONCEJIT_UNARY(cosh) ONCEJIT_UNARY(tanh) ONCEJIT_UNARY(asinh)
ONCEJIT_UNARY(acosh) ONCEJIT_UNARY(atanh) ONCEJIT_UNARY(erf) ONCEJIT_UNARY(erfc) ONCEJIT_UNARY(lgamma)
ONCEJIT_UNARY(tgamma) ONCEJIT_UNARY(fabs) ONCEJIT_UNARY(floor) ONCEJIT_UNARY(ceil) ONCEJIT_UNARY(trunc)
ONCEJIT_UNARY(round) ONCEJIT_UNARY(rint) ONCEJIT_UNARY(nearbyint)
ONCEJIT_BINARY(pow) ONCEJIT_BINARY(fmod) ONCEJIT_BINARY(remainder) ONCEJIT_BINARY(atan2) ONCEJIT_BINARY(hypot)
ONCEJIT_BINARY(fmin) ONCEJIT_BINARY(fmax) ONCEJIT_BINARY(fdim) ONCEJIT_BINARY(copysign) ONCEJIT_BINARY(nextafter)
#undef ONCEJIT_UNARY
#undef ONCEJIT_BINARY

extern "C" {
double fma(double, double, double);     float fmaf(float, float, float);
double ldexp(double, int);              float ldexpf(float, int);
double frexp(double, int*);             float frexpf(float, int*);
double modf(double, double*);           float modff(float, float*);
void sincos(double, double*, double*);  void sincosf(float, float*, float*);
long lrint(double);                     long lrintf(float);
long long llrint(double);               long long llrintf(float);
double scalbn(double, int);             float scalbnf(float, int);
double nan(const char*);                float nanf(const char*);
long labs(long);                        long long llabs(long long);
long lround(double);                    long lroundf(float);
}
template <class = void> float fma(float x, float y, float z) { return fmaf(x, y, z); }
template <class T> bool isnan(T x) { return __builtin_isnan(static_cast<double>(x)); }
template <class T> bool isinf(T x) { return __builtin_isinf(static_cast<double>(x)); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(static_cast<double>(x)); }
template <class T> bool signbit(T x) { return __builtin_signbit(static_cast<double>(x)); }
template <class T> auto abs(T x) -> decltype(+x) { return x <= 0 ? 0 - x : +x; }

// As fmin and fmax do, these prefer a number to a NaN.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? +a : +b; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? +a : +b; }
// clang-format on

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return static_cast<float>(rsqrt(x)); }
inline double normcdf(double x) { return erfc(-x / sqrt(2.0)) / 2; }
inline float normcdff(float x) { return static_cast<float>(normcdf(x)); }
inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

inline int __float2int_rz(float x) {
  return x != x ? 0 : x >= 2147483648.0F ? 2147483647 : static_cast<int>(fmaxf(x, -2147483648.0F));
}
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mulhi(int x, int y) { return static_cast<long long>(x) * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return static_cast<unsigned long long>(x) * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return static_cast<__int128>(x) * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  const auto bytes = static_cast<unsigned long long>(y) << 32 | x;
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}
