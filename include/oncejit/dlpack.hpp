// DLPack's tensors as the library's views, and back. This needs DLPack's header, 0.6 or later.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <dlpack/dlpack.h>

#include <oncejit/ops/tensor.hpp>

namespace oncejit {

/// As a number, since a newer DLPack has device types that this one's enumeration cannot hold.
inline std::int32_t dlpack_device_type(const DLDevice& device) {
  std::int32_t type = 0;
  static_assert(sizeof type == sizeof device.device_type);
  std::memcpy(&type, &device.device_type, sizeof type);  // GCC's `bit_cast` loads the enumeration first
  return type;
}

/// None for a kind of device that oncejit does not run on.
inline std::optional<Device> device_from_dlpack(const DLDevice& device) {
  switch (dlpack_device_type(device)) {
    case kDLCUDA:
    case kDLCUDAManaged: return Device(Platform::cuda, device.device_id);
    case kDLROCM: return Device(Platform::hip, device.device_id);
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return Device(Platform::host, 0);
    default: return std::nullopt;
  }
}

inline std::string dlpack_dtype_name(DLDataType type) {
  return "(code " + std::to_string(type.code) + ", bits " + std::to_string(type.bits) + ", lanes " +
         std::to_string(type.lanes) + ")";
}

/// A view of the same memory. `name()` and `dtype_name()` give the caller's words for the tensor and its
/// dtype, and are called only for a refusal, which is an `Errc::invalid_argument`.
template <class TensorName, class DTypeName>
ops::Tensor tensor_from_dlpack(const DLTensor& given, const TensorName& name, const DTypeName& dtype_name) {
  // Linux maps nothing below this. A view of a tensor without storage has its offset for an address.
  constexpr std::uintptr_t lowest_address = 65536;
  const auto refusal = [&](const std::string& problem) {
    return Error(Errc::invalid_argument, std::string(name()) + " " + problem);
  };
  if (given.ndim < 0 || std::cmp_greater(given.ndim, ops::Tensor::max_rank)) {
    throw refusal("has " + std::to_string(given.ndim) + " dimensions, and the limit is " +
                  std::to_string(ops::Tensor::max_rank) + "; merge some");
  }
  if (given.ndim > 0 && given.shape == nullptr)
    throw refusal("has a null shape; give a size for each dimension");
  const auto dtype = dtype_from_dlpack(given.dtype.code, given.dtype.bits, given.dtype.lanes);
  if (!dtype) {
    throw refusal("has the dtype " + std::string(dtype_name()) +
                  ", which oncejit lacks; convert it, or view it as a real or integer type");
  }
  const auto device = device_from_dlpack(given.device);
  if (!device) throw refusal("is not on a CUDA or ROCm device or the CPU; move it to one");

  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(given.data) + given.byte_offset;
  const auto rank = static_cast<std::size_t>(given.ndim);
  ops::Tensor tensor = [&]() -> ops::Tensor {
    try {
      return {reinterpret_cast<void*>(address), *dtype, std::span(given.shape, rank),
              std::span(given.strides, given.strides != nullptr ? rank : 0), *device};
    } catch (const Error& error) {
      throw refusal(std::string("has an impossible shape: ") + error.what());
    }
  }();
  if ((given.data == nullptr || address < lowest_address) && tensor.size() != 0)
    throw refusal("has no memory: it is a placeholder, or its storage was freed; give one with real data");
  return tensor;
}

inline ops::Tensor tensor_from_dlpack(const DLTensor& given, std::string_view name = "the tensor") {
  return tensor_from_dlpack(given, [&] { return name; }, [&] { return dlpack_dtype_name(given.dtype); });
}

constexpr DLDataType to_dlpack(DType type) {
  return {detail::dtypes[static_cast<std::size_t>(type)].dlpack_code,
          static_cast<std::uint8_t>(size_of(type) * 8), 1};
}

constexpr DLDevice to_dlpack(Platform platform, int index) {
  if (platform == Platform::host) return {kDLCPU, 0};
  return {platform == Platform::cuda ? kDLCUDA : kDLROCM, index};
}

/// The result's shape and strides point into `tensor`.
inline DLTensor to_dlpack(ops::Tensor& tensor, DLDevice device) {
  return {tensor.data,           device, tensor.rank, to_dlpack(tensor.dtype), tensor.shape.data(),
          tensor.strides.data(), 0};
}

}  // namespace oncejit
