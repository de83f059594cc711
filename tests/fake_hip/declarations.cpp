// Proves, as it compiles, that what oncejit declares of AMD's libraries is what AMD's headers do.
#include <cstddef>
#include <type_traits>

#include <hip/hip_runtime_api.h>

#include "base/library.hpp"

#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#endif
#if __has_include(<hip/hiprtc.h>)
#include <hip/hiprtc.h>
#endif

/// Whether a value of one type may be passed for the other. Enumerators and fields are compared below.
template <class Ours, class Theirs>
struct Alike : std::is_same<Ours, Theirs> {};

template <class Ours, class Theirs>
  requires(std::is_enum_v<Ours> && std::is_enum_v<Theirs>)
struct Alike<Ours, Theirs> : std::bool_constant<sizeof(Ours) == sizeof(Theirs)> {};

template <class T>
constexpr std::size_t size_or_opaque = 0;
template <class T>
  requires requires { sizeof(T); }
constexpr std::size_t size_or_opaque<T> = sizeof(T);

template <class Ours, class Theirs>
  requires(std::is_class_v<Ours> && std::is_class_v<Theirs>)
struct Alike<Ours, Theirs> : std::bool_constant<size_or_opaque<Ours> == size_or_opaque<Theirs>> {};

template <class Ours, class Theirs>
struct Alike<Ours*, Theirs*> : Alike<std::remove_const_t<Ours>, std::remove_const_t<Theirs>> {};

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
struct Alike<OurResult(Ours...), TheirResult(Theirs...)>
    : std::conjunction<Alike<OurResult, TheirResult>, Alike<Ours, Theirs>...> {};

static_assert(!Alike<hipError_t(int*), decltype(hipSetDevice)>::value);
static_assert(!Alike<hipError_t(int, int), decltype(hipSetDevice)>::value);

template <class Ours, class Theirs>
constexpr bool same_number(Ours ours, Theirs theirs) {
  return static_cast<long long>(ours) == static_cast<long long>(theirs);
}

#define ONCEJIT_EXPANDED(macro) ONCEJIT_QUOTE(macro)

// Each declaration becomes its own check: of its type, and that no macro leads to a later version of the
// name.
#undef ONCEJIT_IMPORT_AS
#define ONCEJIT_IMPORT_AS(Result, function, ...)                          \
  static_assert(Alike<Result(__VA_ARGS__), decltype(::function)>::value); \
  static_assert(std::string_view(#function) == ONCEJIT_QUOTE(function))

#include "jit/devices/hip_api.hpp"

using oncejit::jit::HipApi;

static_assert(std::string_view(ONCEJIT_EXPANDED(hipGetDeviceProperties)) == "hipGetDevicePropertiesR0600");
static_assert(same_number(HipApi::Result::success, hipSuccess));
static_assert(same_number(HipApi::Result::invalid_image, hipErrorInvalidImage));
static_assert(same_number(HipApi::Result::no_binary_for_gpu, hipErrorNoBinaryForGpu));
static_assert(same_number(HipApi::CopyKind::to_device, hipMemcpyHostToDevice));
static_assert(same_number(HipApi::CopyKind::from_device, hipMemcpyDeviceToHost));
static_assert(same_number(HipApi::CaptureMode::relaxed, hipStreamCaptureModeRelaxed));
static_assert(same_number(HipApi::CaptureStatus::none, hipStreamCaptureStatusNone));
static_assert(same_number(HipApi::FunctionAttribute::most_threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
static_assert(same_number(HipApi::FunctionAttribute::static_shared_bytes,
                          HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));

// These two are casts of numbers, which no constant expression may hold.
constexpr bool is_handle(std::string_view macro, std::uintptr_t number) {
  return macro.starts_with("((hipStream_t)") && macro.size() == 16 &&
         macro[14] == static_cast<char>('0' + number);
}
static_assert(is_handle(ONCEJIT_EXPANDED(hipStreamPerThread), HipApi::per_thread_stream));
#ifdef hipStreamLegacy
static_assert(is_handle(ONCEJIT_EXPANDED(hipStreamLegacy), HipApi::legacy_stream));
#endif

#define ONCEJIT_SAME_FIELD(ours, theirs)                                                   \
  static_assert(offsetof(HipApi::Properties, ours) == offsetof(hipDeviceProp_t, theirs) && \
                sizeof HipApi::Properties::ours == sizeof hipDeviceProp_t::theirs)
static_assert(alignof(HipApi::Properties) == alignof(hipDeviceProp_t));
ONCEJIT_SAME_FIELD(name, name);
ONCEJIT_SAME_FIELD(shared_bytes_per_block, sharedMemPerBlock);
ONCEJIT_SAME_FIELD(warp_size, warpSize);
ONCEJIT_SAME_FIELD(multiprocessors, multiProcessorCount);
ONCEJIT_SAME_FIELD(architecture, gcnArchName);

#if __has_include(<amd_comgr/amd_comgr.h>)
#include "jit/compilers/comgr_api.hpp"

using oncejit::jit::ComgrApi;
static_assert(same_number(ComgrApi::Status::success, AMD_COMGR_STATUS_SUCCESS));
static_assert(same_number(ComgrApi::DataKind::executable, AMD_COMGR_DATA_KIND_EXECUTABLE));
#endif

#if __has_include(<hip/hiprtc.h>)
#include "jit/compilers/hiprtc_api.hpp"

using oncejit::jit::HiprtcApi;
static_assert(same_number(HiprtcApi::Result::success, HIPRTC_SUCCESS));
static_assert(same_number(HiprtcApi::Result::compilation_error, HIPRTC_ERROR_COMPILATION));
#endif
