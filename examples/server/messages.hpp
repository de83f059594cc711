// The bodies of requests and responses.
#pragma once

#include <string>
#include <string_view>

#include "scheduler.hpp"

namespace server {

/// Checks all that the scheduler and the kernels rely on. What is wrong is a `Refusal`.
Request parse_request(std::string_view body, const Config& config, const Limits& limits);

std::string answer_json(const Answer& answer);
std::string error_json(const std::string& message);
/// In Prometheus's text format.
std::string statistics_text(const Statistics& statistics);

}  // namespace server
