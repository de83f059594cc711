// Catch2 3 matchers over <oncejit/testing.hpp>.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers_templated.hpp>

#include <oncejit/testing.hpp>

namespace oncejit::testing {

/// `CHECK_THAT(scope, CompilesAtMost(1))`, or the same with a callable to run in a scope of its own.
class CompilesAtMost : public Catch::Matchers::MatcherGenericBase {
 public:
  explicit CompilesAtMost(std::size_t most) : most_(most) {}

  bool match(const Scope& scope) const {
    verdict_ = scope.at_most(most_);
    return verdict_.passed;
  }
  template <std::invocable Run>
  bool match(Run&& run) const {
    const Scope scope;
    run();
    return match(scope);
  }
  std::string describe() const override { return verdict_.message; }

 private:
  std::size_t most_;
  mutable Verdict verdict_;
};

/// `CHECK_THAT(step, CompilesOnceFor({1, 16, 17}))` sweeps `step` over the shapes.
template <class Shape>
class CompilesOnceFor : public Catch::Matchers::MatcherGenericBase {
 public:
  explicit CompilesOnceFor(std::initializer_list<Shape> shapes) : shapes_(shapes) {}
  explicit CompilesOnceFor(std::vector<Shape> shapes) : shapes_(std::move(shapes)) {}

  template <class Run>
  bool match(Run&& run) const {
    verdict_ = sweep(shapes_, run);
    return verdict_.passed;
  }
  std::string describe() const override { return verdict_.message; }

 private:
  std::vector<Shape> shapes_;
  mutable Verdict verdict_;
};

}  // namespace oncejit::testing

template <>
struct Catch::StringMaker<oncejit::testing::Scope> {
  static std::string convert(const oncejit::testing::Scope& /*scope*/) { return "the scope"; }
};
