#pragma once

#include <string_view>

#include "jit/devices/hip_api.hpp"

namespace oncejit::jit {

/// The HIP runtime library, opened at run time.
struct HipDriver : HipApi {
  /// Throws `Errc::device` with "cannot ACTION" and HIP's own words.
  void check(Result result, std::string_view action) const {
    if (result != Result::success) fail(result, action);
  }
  [[noreturn]] void fail(Result result, std::string_view action, std::string_view advice = {}) const;
};

/// Opens and starts the library that the process has loaded, whose streams and memory it will be given, or
/// else the installed one. Throws `Errc::unavailable` where there is none, or no GPU.
const HipDriver& hip_driver();

/// Held around every call into HIP. Unlike CUDA's driver, HIP frees its devices at exit without refusing
/// later calls, so `exit` first waits for these, and a new one throws `DriverShutDown`.
class InsideHip {
 public:
  InsideHip();
  ~InsideHip();
  InsideHip(const InsideHip&) = delete;
  InsideHip& operator=(const InsideHip&) = delete;
};

/// Makes a device current, as HIP wants it even for work on that device's own stream, and puts the thread's
/// own back.
class OnHipDevice {
 public:
  OnHipDevice(const HipDriver& driver, int device) : driver_(driver) {
    driver.check(driver.hipGetDevice(&before_), "read the current device");
    switched_ = before_ != device;
    if (switched_) driver.check(driver.hipSetDevice(device), "switch devices");
  }
  ~OnHipDevice() {
    if (switched_) driver_.hipSetDevice(before_);
  }
  OnHipDevice(const OnHipDevice&) = delete;
  OnHipDevice& operator=(const OnHipDevice&) = delete;

 private:
  InsideHip inside_;
  const HipDriver& driver_;
  int before_ = 0;
  bool switched_ = false;
};

}  // namespace oncejit::jit
