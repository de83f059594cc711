// The engine appends this to every template, to record each kernel's parameter types in the binary: a driver
// knows only their sizes. It follows the user's macros, so its own names have a prefix.

namespace oncejit {
template <class>
struct Float16;
template <class>
struct Float8;
namespace detail {
struct IeeeFormat;
struct BrainFormat;
struct E4m3Format;
struct E4m3FnuzFormat;
struct E5m2Format;
}  // namespace detail
}  // namespace oncejit

// `::f16` finds these only where the template has no such name of its own.
namespace oncejit_defaults {
#ifndef f16
using f16 = oncejit::Float16<oncejit::detail::IeeeFormat>;
#endif
#ifndef bf16
using bf16 = oncejit::Float16<oncejit::detail::BrainFormat>;
#endif
}  // namespace oncejit_defaults
using namespace oncejit_defaults;

// The number of a type's oncejit::DType, or 255 where it has none.
template <class OncejitType, bool = __is_enum(OncejitType)>
struct OncejitDType {
  static constexpr unsigned oncejit_number = 255;
};
template <class OncejitType>
struct OncejitDType<OncejitType, true> : OncejitDType<__underlying_type(OncejitType)> {};

#define ONCEJIT_DTYPE(type, number)                    \
  template <>                                          \
  struct OncejitDType<type> {                          \
    static constexpr unsigned oncejit_number = number; \
  }
ONCEJIT_DTYPE(oncejit::Float16<oncejit::detail::IeeeFormat>, 0);
ONCEJIT_DTYPE(oncejit::Float16<oncejit::detail::BrainFormat>, 1);
#if defined(__CUDA_FP16_TYPES_EXIST__) || defined(__HIPCC_RTC__)  // HIPRTC declares it unasked
ONCEJIT_DTYPE(__half, 0);
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
ONCEJIT_DTYPE(__nv_bfloat16, 1);
#endif
ONCEJIT_DTYPE(float, 2);
ONCEJIT_DTYPE(double, 3);
ONCEJIT_DTYPE(signed char, 4);
ONCEJIT_DTYPE(char, static_cast<char>(-1) < 1 ? 4 : 8);
ONCEJIT_DTYPE(short, 5);
ONCEJIT_DTYPE(int, 6);
ONCEJIT_DTYPE(long, 7);
ONCEJIT_DTYPE(long long, 7);
ONCEJIT_DTYPE(unsigned char, 8);
ONCEJIT_DTYPE(unsigned short, 9);
ONCEJIT_DTYPE(unsigned, 10);
ONCEJIT_DTYPE(unsigned long, 11);
ONCEJIT_DTYPE(unsigned long long, 11);
ONCEJIT_DTYPE(bool, 12);
ONCEJIT_DTYPE(oncejit::Float8<oncejit::detail::E4m3Format>, 13);
ONCEJIT_DTYPE(oncejit::Float8<oncejit::detail::E4m3FnuzFormat>, 14);
ONCEJIT_DTYPE(oncejit::Float8<oncejit::detail::E5m2Format>, 15);

// Bits 0 to 7 hold the dtype and bits 32 to 63 the size. Void and incomplete types have neither.
template <class OncejitType, class = decltype(sizeof(char))>
struct OncejitElement {
  static constexpr unsigned long long oncejit_code = 255;
};
template <class OncejitType>
struct OncejitElement<OncejitType, decltype(sizeof(OncejitType))> {
  static constexpr unsigned long long oncejit_code =
      OncejitDType<OncejitType>::oncejit_number |
      (static_cast<unsigned long long>(sizeof(OncejitType)) << 32);
};
template <>
struct OncejitElement<void> {
  static constexpr unsigned long long oncejit_code = 255;
};

// Bit 8 marks a pointer, and bit 9 a pointer to const.
template <class OncejitType, unsigned oncejit_marks = 0>
struct OncejitPointee {
  static constexpr unsigned long long oncejit_code =
      OncejitElement<OncejitType>::oncejit_code | 256 | oncejit_marks;
};
template <class OncejitType>
struct OncejitPointee<const OncejitType> : OncejitPointee<OncejitType, 512> {};
template <class OncejitType>
struct OncejitPointee<volatile OncejitType> : OncejitPointee<OncejitType> {};
template <class OncejitType>
struct OncejitPointee<const volatile OncejitType> : OncejitPointee<OncejitType, 512> {};

template <class OncejitType>
struct OncejitParameter : OncejitElement<OncejitType> {};
template <class OncejitType>
struct OncejitParameter<OncejitType*> : OncejitPointee<OncejitType> {};
template <class OncejitType>
struct OncejitParameter<OncejitType&> : OncejitPointee<OncejitType> {};

template <unsigned oncejit_count>
struct OncejitCodes {
  unsigned long long oncejit_codes[oncejit_count];
};

// A leading 1 keeps the record of a kernel with no parameters from being empty.
template <class... OncejitTypes>
__device__ constexpr OncejitCodes<sizeof...(OncejitTypes) + 1> oncejit_describe(void (*)(OncejitTypes...)) {
  return {{1, OncejitParameter<OncejitTypes>::oncejit_code...}};
}

#ifdef ONCEJIT_EMULATOR
#define ONCEJIT_KEEP __attribute__((used))
#else
#define ONCEJIT_KEEP
#endif

#define ONCEJIT_RECORD(record, ...)                                                                     \
  extern "C" {                                                                                          \
  ONCEJIT_KEEP __device__ auto record = oncejit_describe(static_cast<decltype(&__VA_ARGS__)>(nullptr)); \
  }
