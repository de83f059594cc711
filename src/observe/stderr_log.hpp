#pragma once

#include <string_view>

#include <oncejit/observe.hpp>

namespace oncejit::observe {

/// Writes one line through spdlog. The logger is in no registry, so a host's own spdlog is left alone.
void log_to_stderr(LogLevel level, std::string_view line);

}  // namespace oncejit::observe
