#include <oncejit/device.hpp>

#include "base/text.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit {
namespace {

void check_copy_size(std::size_t given, std::size_t held) {
  if (given != held)
    base::fail(Errc::invalid_argument, "the buffer has {} bytes, but the copy has {}", held, given);
}

}  // namespace

Buffer::Buffer(jit::Context& context, DType dtype, std::size_t count)
    : memory_(nullptr, Release{&context}), dtype_(dtype), count_(count) {
  if (count > PTRDIFF_MAX / size_of(dtype))
    base::fail(Errc::invalid_argument, "no memory holds {} elements", count);
  if (count > 0) memory_.reset(context.allocate(size_bytes()));
}

void Buffer::write(std::span<const std::byte> bytes) {
  check_copy_size(bytes.size(), size_bytes());
  if (!bytes.empty()) memory_.get_deleter().context->write(data(), bytes);
}

void Buffer::read(std::span<std::byte> bytes) const {
  check_copy_size(bytes.size(), size_bytes());
  if (!bytes.empty()) memory_.get_deleter().context->read(data(), bytes);
}

void Buffer::Release::operator()(void* memory) const noexcept { context->release(memory); }

}  // namespace oncejit
