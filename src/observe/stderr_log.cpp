// The one file that compiles spdlog.
#define FMT_HEADER_ONLY 1
#include "observe/stderr_log.hpp"

#include <array>

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/ansicolor_sink.h>

#include "base/environment.hpp"
#include "base/fork.hpp"

namespace oncejit::observe {

void log_to_stderr(LogLevel level, std::string_view line) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                              spdlog::level::err, spdlog::level::off};
  static base::Mutex mutex;  // guards the logger, whose own lock would not survive a fork
  const std::scoped_lock lock(mutex);

  // Never destroyed: other threads may log while the process exits.
  static auto* const logger = [] {
    const auto colour =
        base::environment("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
    auto* made =
        new spdlog::logger("oncejit", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_st>(colour));
    made->set_pattern("[%Y-%m-%d %T.%e] [%n] [%^%l%$] %v");
    made->set_level(spdlog::level::debug);
    return made;
  }();
  logger->log(levels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace oncejit::observe
