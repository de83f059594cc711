#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include <oncejit/engine.hpp>

namespace oncejit::tune {

/// One copy of a trial's buffers. Every copy starts with the same values.
class TrialMemory final : public Scratch {
 public:
  using Bytes = std::vector<std::byte>;
  using Contents = std::vector<Bytes>;

  explicit TrialMemory(const Engine& engine) : engine_(engine) {}

  const Buffer& buffer(DType dtype, std::size_t count) override;
  const Buffer& upload(DType dtype, std::span<const std::byte> bytes) override;

  [[nodiscard]] std::size_t size_bytes() const;
  /// Puts back the values that the buffers started with.
  void restore();
  [[nodiscard]] Contents read() const;
  /// Says where the buffers differ from `expected` by more than `TuneOptions::tolerance`, if anywhere.
  [[nodiscard]] std::optional<std::string> difference_from(const Contents& expected,
                                                           std::optional<double> tolerance) const;

 private:
  struct Part {
    Buffer buffer;
    Bytes pattern;  // the buffer starts as this, over and over

    void restore();
  };

  const Buffer& add(DType dtype, std::size_t count, Bytes pattern);

  const Engine& engine_;
  std::deque<Part> parts_;
};

}  // namespace oncejit::tune
