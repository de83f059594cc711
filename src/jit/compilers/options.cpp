#include "jit/compilers/options.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "jit/source/scanner.hpp"

namespace oncejit::jit {
namespace {

/// One that ends in `=` takes a number. `hip` and `host` are empty where the option has no counterpart.
struct KnownOption {
  std::string_view nvrtc;
  std::string_view hip;
  std::string_view host;

  [[nodiscard]] std::string_view translated(Platform platform) const {
    return platform == Platform::hip ? hip : host;
  }
};

constexpr std::array<KnownOption, 22> known_options{{
    {"--std=c++17", "-std=c++17", "-std=c++17"},
    {"--std=c++20", "-std=c++20", "-std=c++20"},
    // NVRTC's keeps infinities and NaNs, which masks and softmax count on.
    {"--use_fast_math", "-ffast-math -fno-finite-math-only", ""},
    {"--fmad=false", "-ffp-contract=off", ""},
    {"--fmad=true", "-ffp-contract=fast", ""},
    {"--ftz=true", "-fgpu-flush-denormals-to-zero", ""},
    {"--ftz=false", "-fno-gpu-flush-denormals-to-zero", ""},
    {"--prec-div=false", "", ""},
    {"--prec-div=true", "", ""},
    {"--prec-sqrt=false", "", ""},
    {"--prec-sqrt=true", "", ""},
    {"--maxrregcount=", "", ""},
    {"--extra-device-vectorization", "", ""},
    {"--restrict", "", ""},
    {"--device-as-default-execution-space", "", ""},
    {"--device-int128", "", ""},
    {minimal_option, "", ""},
    {"--generate-line-info", "", ""},
    {"--device-debug", "", ""},
    {"--diag-suppress=", "", ""},
    {"--disable-warnings", "-w", "-w"},
    {arch_specific_option, "", ""},
}};

/// NVRTC's short spellings. Apart from these, it takes a long option with one dash as well as with two.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> short_options{{
    {"-lineinfo", "--generate-line-info"},
    {"-G", "--device-debug"},
    {"-default-device", "--device-as-default-execution-space"},
    {"-w", "--disable-warnings"},
}};

std::string long_spelling(const std::string& option) {
  for (const auto& [brief, full] : short_options) {
    if (option == brief) return std::string(full);
  }
  return option.starts_with("--") ? option : "-" + option;
}

const KnownOption* find_known_option(std::string_view option) {
  const auto* known = std::ranges::find_if(known_options, [&](const KnownOption& candidate) {
    if (!candidate.nvrtc.ends_with('=')) return option == candidate.nvrtc;
    return option.starts_with(candidate.nvrtc) && option.size() > candidate.nvrtc.size() &&
           std::ranges::all_of(option.substr(candidate.nvrtc.size()), is_digit);
  });
  return known == known_options.end() ? nullptr : known;
}

bool is_macro_option(std::string_view option) { return option.starts_with("-D") || option.starts_with("-U"); }

void check_macro_option(const std::string& option) {
  const bool one_line = std::ranges::none_of(option, [](char letter) { return letter >= 0 && letter < ' '; });
  if (option.size() == 2 || !is_word_letter(option[2]) || is_digit(option[2]) || !one_line) {
    base::fail(Errc::invalid_argument,
               "compiler option '{}': write -DNAME, -DNAME=VALUE or -UNAME, on one line", option);
  }
  for (const char* another : {" -D", " -U", " --"}) {
    if (option.find(another) < option.find_first_of("(\"")) {
      base::fail(Errc::invalid_argument, "compiler option '{}' looks like several; give each by itself",
                 option);
    }
  }
  for (const char* outside : {"__TIME__", "__DATE__", "__TIMESTAMP__", "__has_include"}) {
    if (option.find(outside) != std::string::npos) {
      base::fail(Errc::invalid_argument, "compiler option '{}': no key covers {}; remove it", option,
                 outside);
    }
  }
}

}  // namespace

void check_options(const std::vector<std::string>& options) {
  for (const auto& option : options) {
    if (is_macro_option(option)) {
      check_macro_option(option);
    } else if (find_known_option(long_spelling(option)) == nullptr) {
      std::string allowed = "-DNAME=VALUE, -UNAME";
      for (const auto& known : known_options)
        allowed += base::format(", {}{}", known.nvrtc, known.nvrtc.ends_with('=') ? "N" : "");
      base::fail(
          Errc::invalid_argument,
          "compiler option '{}' is not allowed. Folders go in include_dirs, and the target follows from the "
          "device. The options are: {}",
          option, allowed);
    }
  }
}

std::vector<std::string> options_for(Platform platform, const std::vector<std::string>& options) {
  std::vector<std::string> spelt;
  for (const auto& option : options) {
    if (is_macro_option(option)) {
      spelt.push_back(option);
    } else if (platform == Platform::cuda) {
      spelt.push_back(long_spelling(option));
    } else {
      const auto* known = find_known_option(long_spelling(option));
      for (const auto flag : base::split(known->translated(platform), " ")) spelt.emplace_back(flag);
    }
  }
  return spelt;
}

std::string translations_for(Platform platform) {
  std::string text;
  for (const auto& known : known_options) {
    if (const auto flags = known.translated(platform); !flags.empty())
      text += base::format("{} {}\n", known.nvrtc, flags);
  }
  return text;
}

}  // namespace oncejit::jit
