// Catches a compile for every shape in a test, under any framework. See docs/testing.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include <oncejit/binary.hpp>

namespace oncejit::testing {

struct [[nodiscard]] Verdict {
  bool passed = false;
  std::string message;

  explicit operator bool() const { return passed; }
  /// Throws `Errc::storm`, with the message, unless it passed.
  void require() const {
    if (!passed) throw Error(Errc::storm, message);
  }
  friend std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
    return out << verdict.message;
  }
};

/// One specialization that a scope saw.
struct Use {
  std::string name;  // the template's
  Settings parameters;
  std::vector<std::string> options;
  std::uint64_t compiles = 0;  // 0 where a cache had it, and more than 1 for several targets or engines
  Explanation why;             // of its compile, or else against the scope's earlier uses
  std::vector<std::string> changed_lines;  // against the use before it, where their sources differ
};

/// Watches every engine and thread of the process, from its making to `stop` or its end. Scopes nest.
class ONCEJIT_API Scope {
 public:
  Scope();
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  /// Keeps the counts as they are now.
  void stop();

  /// The compiles that really ran. A warm cache makes this 0, so judge by `specializations`.
  [[nodiscard]] std::uint64_t compiles() const;
  /// The distinct sources, parameters and options that were specialized, prepared, compiled or launched, hits
  /// included: what a process with an empty cache would compile for each target.
  [[nodiscard]] std::size_t specializations() const;
  /// Those, in the order of their first use.
  [[nodiscard]] std::vector<Use> uses() const;

  /// Whether `specializations` is at most `most`. A failure lists them, each with its reason.
  Verdict at_most(std::size_t most) const;

  struct Tally;

 private:
  std::unique_ptr<Tally> tally_;
};

/// `sweep` for shapes that are already text: it calls `run` with each one's index.
ONCEJIT_API Verdict sweep_labelled(std::span<const std::string> shapes,
                                   const std::function<void(std::size_t)>& run);

/// A shape as text: whatever can be printed, and ranges and tuples of that.
template <class Shape>
std::string label_of(const Shape& shape) {
  std::ostringstream text;
  [[maybe_unused]] const auto add = [&](const auto& part) {
    text << (text.tellp() > 0 ? ", " : "(") << label_of(part);
  };
  if constexpr (requires { text << shape; }) {
    text << shape;
    return text.str();
  } else if constexpr (std::ranges::range<Shape>) {
    for (const auto& part : shape) add(part);
  } else if constexpr (requires { std::tuple_size<Shape>::value; }) {
    std::apply([&](const auto&... parts) { (add(parts), ...); }, shape);
  }
  return text.tellp() > 0 ? text.str() + ")" : "";
}

/// Calls `run(shape)` for each shape. It passes if the first used a kernel and no later one used a new
/// specialization.
template <std::ranges::input_range Shapes, class Run>
Verdict sweep(Shapes&& shapes, Run&& run) {
  std::vector<std::ranges::range_value_t<Shapes>> all;
  std::vector<std::string> labels;
  for (const auto& shape : shapes) labels.push_back(label_of(all.emplace_back(shape)));
  return sweep_labelled(labels, [&](std::size_t index) { run(all[index]); });
}

template <class Shape, class Run>
Verdict sweep(std::initializer_list<Shape> shapes, Run&& run) {
  return sweep(std::span(shapes.begin(), shapes.size()), run);
}

}  // namespace oncejit::testing
