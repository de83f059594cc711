#include <oncejit/device.hpp>

#include "base/text.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit {
namespace {

void check_copy_size(std::size_t given, std::size_t held) {
  if (given != held)
    base::fail(Errc::invalid_argument, "the buffer has {} bytes, but the copy has {}", held, given);
}

std::byte* start_of_part(const Buffer& buffer, std::size_t first, std::size_t bytes) {
  const std::size_t offset = first * size_of(buffer.dtype());
  if (first > buffer.size() || bytes > buffer.size_bytes() - offset) {
    base::fail(Errc::invalid_argument, "a copy of {} bytes at element {} runs past the buffer's {} elements",
               bytes, first, buffer.size());
  }
  return static_cast<std::byte*>(buffer.data()) + offset;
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
  write_at(0, bytes);
}

void Buffer::read(std::span<std::byte> bytes) const {
  check_copy_size(bytes.size(), size_bytes());
  read_at(0, bytes);
}

void Buffer::write_at(std::size_t first, std::span<const std::byte> bytes) {
  std::byte* const start = start_of_part(*this, first, bytes.size());
  if (!bytes.empty()) memory_.get_deleter().context->write(start, bytes);
}

void Buffer::read_at(std::size_t first, std::span<std::byte> bytes) const {
  const std::byte* const start = start_of_part(*this, first, bytes.size());
  if (!bytes.empty()) memory_.get_deleter().context->read(start, bytes);
}

void Buffer::Release::operator()(void* memory) const noexcept { context->release(memory); }

}  // namespace oncejit
