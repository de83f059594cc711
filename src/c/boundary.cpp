#include "c/boundary.hpp"

#include <cxxabi.h>

#include <array>
#include <cstdlib>

namespace oncejit::c {
namespace {

oncejit_status status_of(Errc code) {
  switch (code) {
    case Errc::invalid_argument: return ONCEJIT_INVALID_ARGUMENT;
    case Errc::invalid_template: return ONCEJIT_INVALID_TEMPLATE;
    case Errc::compile_failed: return ONCEJIT_COMPILE_FAILED;
    case Errc::unavailable: return ONCEJIT_UNAVAILABLE;
    case Errc::device: return ONCEJIT_DEVICE_FAILED;
    case Errc::frozen: return ONCEJIT_FROZEN;
    case Errc::storm: return ONCEJIT_STORM;
    case Errc::io: return ONCEJIT_IO_FAILED;
    case Errc::damaged: return ONCEJIT_DAMAGED;
  }
  return ONCEJIT_INTERNAL;
}

}  // namespace

oncejit_status report_exception(char** message) {
  const auto report = [&](oncejit_status status, const char* text) {
    if (message != nullptr) *message = copy_of(text);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return report(status_of(error.code()), error.what());
  } catch (const CallbackFailure& error) {
    return report(ONCEJIT_CALLBACK_FAILED, error.what());
  } catch (const std::bad_alloc&) {
    return report(ONCEJIT_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(ONCEJIT_INTERNAL, error.what());
#ifdef __GLIBCXX__
  } catch (const abi::__forced_unwind&) {
    throw;  // the thread is exiting or was cancelled, and stopping that aborts the process
#endif
  } catch (...) {
    return report(ONCEJIT_INTERNAL, "a callback threw an exception of its own; have it return instead");
  }
}

char* copy_of(std::string_view text) noexcept { return ::strndup(text.data(), text.size()); }

void refuse_null(std::string_view name) {
  base::fail(Errc::invalid_argument, "{} is null, but is required", name);
}

void check_struct_size(std::size_t size, std::string_view name) {
  constexpr std::size_t word = sizeof(std::size_t);
  constexpr std::size_t largest = 4096;
  if (size <= word || size > largest || size % word != 0)
    base::fail(Errc::invalid_argument, "{}.size is {}; set it to the sizeof of the struct", name, size);
}

void check_unknown_fields(const void* given, std::size_t size, std::size_t known, std::string_view name) {
  const auto* const bytes = static_cast<const unsigned char*>(given);
  for (std::size_t offset = known; offset < size; ++offset) {
    if (bytes[offset] == 0) continue;
    base::fail(
        Errc::invalid_argument,
        "{} sets a field at byte {}, which oncejit {} does not have; leave it at zero, or load a newer "
        "library",
        name, offset, oncejit_version());
  }
}

DType dtype_of(DLDataType dtype, std::string_view name) {
  if (const auto known = dtype_from_dlpack(dtype.code, dtype.bits, dtype.lanes)) return *known;
  base::fail(Errc::invalid_argument, "{} is {}, which oncejit lacks; give a real or integer type of one lane",
             name, dlpack_dtype_name(dtype));
}

Device device_of(const DLDevice& device) {
  if (dlpack_device_type(device) == 0 && device.device_id == 0) return {};
  if (const auto known = device_from_dlpack(device)) return *known;
  base::fail(
      Errc::invalid_argument,
      "the device is of type {} and index {}; give kDLCUDA, kDLROCM or kDLCPU, or zeros for the current "
      "one",
      dlpack_device_type(device), device.device_id);
}

}  // namespace oncejit::c

const char* oncejit_version() { return ONCEJIT_VERSION; }

const char* oncejit_status_name(oncejit_status status) {
  static constexpr std::array names{"ok",          "invalid_argument", "invalid_template", "compile_failed",
                                    "unavailable", "device_failed",    "frozen",           "storm",
                                    "io_failed",   "damaged",          "out_of_memory",    "callback_failed",
                                    "internal"};
  static_assert(names.size() == ONCEJIT_INTERNAL + 1);
  return status >= 0 && status <= ONCEJIT_INTERNAL ? names[status] : "unknown";
}

void oncejit_text_free(char* text) { std::free(text); }
