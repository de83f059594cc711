#include "tune/trial_memory.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/text.hpp"

namespace oncejit::tune {
namespace {

using Bytes = TrialMemory::Bytes;

/// A prime, so that an index which is off by a row or a block meets another value.
constexpr std::size_t pattern_length = 4093;

Bytes seeded_values(DType dtype, std::size_t count, std::size_t seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> fraction(-1, 1);
  Bytes bytes(count * size_of(dtype));
  for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype)) {
    if (is_float(dtype)) {
      write_float(dtype, fraction(random), &bytes[at]);
    } else {
      bytes[at] = static_cast<std::byte>(random() % 2);  // every device is little-endian
    }
  }
  return bytes;
}

/// Two units in the last place of the narrow types. The wide ones are what sums are kept in, and another
/// block size adds in another order.
double usual_tolerance(DType dtype) {
  switch (dtype) {
    case f16: return 0x1p-9;
    case bf16: return 0x1p-6;
    case f32: return 1e-4;
    case f64: return 1e-12;
    default: return 0x1p-2;
  }
}

/// The size of an ordinary element, and so of the terms that a small one may have cancelled from. A mask must
/// not move it, or it would excuse every other element. So the largest value does not count, and the mean is
/// held to 64 times the lowest percentile, which for normal values is about the mean.
double usual_magnitude(DType dtype, const Bytes& bytes) {
  std::vector<double> magnitudes;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype)) {
    const double value = read_float(dtype, &bytes[at]);
    if (std::isfinite(value) && value != 0) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  const double largest = std::ranges::max(magnitudes);
  std::erase(magnitudes, largest);
  if (magnitudes.empty()) return largest;
  const auto percentile = magnitudes.begin() + (std::ssize(magnitudes) / 100);
  std::ranges::nth_element(magnitudes, percentile);
  const double mean =
      std::reduce(magnitudes.begin(), magnitudes.end()) / static_cast<double>(magnitudes.size());
  return std::min(mean, 64 * *percentile);
}

std::optional<std::string> first_difference(DType dtype, const Bytes& found, const Bytes& expected,
                                            double tolerance) {
  if (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0) return std::nullopt;
  const std::size_t size = size_of(dtype);
  if (!is_float(dtype)) {
    const auto offset = static_cast<std::size_t>(std::ranges::mismatch(found, expected).in1 - found.begin());
    return base::format("element {} is not the default's", offset / size);
  }
  const double scale = usual_magnitude(dtype, expected);
  for (std::size_t at = 0; at < found.size(); at += size) {
    const double got = read_float(dtype, &found[at]);
    const double wanted = read_float(dtype, &expected[at]);
    const bool agrees = std::isfinite(wanted)
                            ? std::abs(got - wanted) <= tolerance * (std::abs(wanted) + scale)
                            : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!agrees) return base::format("element {} is {:g}, and the default's is {:g}", at / size, got, wanted);
  }
  return std::nullopt;
}

}  // namespace

const Buffer& TrialMemory::buffer(DType dtype, std::size_t count) {
  return add(dtype, count, seeded_values(dtype, std::min(count, pattern_length), parts_.size()));
}

const Buffer& TrialMemory::upload(DType dtype, std::span<const std::byte> bytes) {
  if (bytes.size() % size_of(dtype) != 0)
    base::fail(Errc::invalid_argument, "{} bytes are no whole number of {}", bytes.size(), name_of(dtype));
  return add(dtype, bytes.size() / size_of(dtype), {bytes.begin(), bytes.end()});
}

const Buffer& TrialMemory::add(DType dtype, std::size_t count, Bytes pattern) {
  parts_.push_back({engine_.allocate(dtype, count), std::move(pattern)});
  parts_.back().restore();
  return parts_.back().buffer;
}

void TrialMemory::Part::restore() {
  Bytes whole(buffer.size_bytes());
  for (std::size_t at = 0; at < whole.size(); at += pattern.size())
    std::memcpy(&whole[at], pattern.data(), std::min(pattern.size(), whole.size() - at));
  buffer.write(whole);
}

void TrialMemory::restore() { std::ranges::for_each(parts_, &Part::restore); }

std::size_t TrialMemory::size_bytes() const {
  std::size_t size = 0;
  for (const Part& part : parts_) size += part.buffer.size_bytes();
  return size;
}

TrialMemory::Contents TrialMemory::read() const {
  Contents contents;
  for (const Part& part : parts_) contents.push_back(part.buffer.read<std::byte>());
  return contents;
}

std::optional<std::string> TrialMemory::difference_from(const Contents& expected,
                                                        std::optional<double> tolerance) const {
  if (expected.size() != parts_.size())
    throw Error(Errc::invalid_argument,
                "a trial took a buffer while it launched; take them all in its set-up");
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Buffer& held = parts_[i].buffer;
    if (const auto difference = first_difference(held.dtype(), held.read<std::byte>(), expected[i],
                                                 tolerance.value_or(usual_tolerance(held.dtype()))))
      return base::format("in buffer {}, {}", i + 1, *difference);
  }
  return std::nullopt;
}

}  // namespace oncejit::tune
