#include "scheduler.hpp"

#include <algorithm>
#include <numeric>

namespace server {

using Clock = std::chrono::steady_clock;

Scheduler::Scheduler(Model& model, const Limits& limits)
    : model_(model), limits_(limits), free_pages_(pages_for(limits.cache_tokens)) {
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
  statistics_.free_pages = std::ssize(free_pages_);
}

std::optional<std::future<Answer>> Scheduler::submit(Request request) {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  // A request that will join the batch at the next step does not count as queued.
  if (std::ssize(waiting_) + statistics_.running >= limits_.max_batch + limits_.max_queue)
    return std::nullopt;
  waiting_.push_back({.request = std::move(request), .arrival = Clock::now()});
  changed_.notify_one();
  return waiting_.back().promise.get_future();
}

Statistics Scheduler::statistics() const {
  const std::scoped_lock lock(mutex_);
  Statistics now = statistics_;
  now.waiting = std::ssize(waiting_);
  return now;
}

void Scheduler::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
}

void Scheduler::run() try {
  while (admit()) {
    step();
    retire();
  }
} catch (...) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::current_exception();
  running_.splice(running_.end(), waiting_);
  for (Sequence& sequence : running_) sequence.promise.set_exception(failure_);
  throw;
}

// In the order of arrival. A sequence takes all the pages that it may need, so it never runs out of them.
bool Scheduler::admit() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !waiting_.empty() || !running_.empty(); });
  while (!waiting_.empty() && std::ssize(running_) < limits_.max_batch) {
    Sequence& next = waiting_.front();
    const std::int64_t pages = pages_for(std::ssize(next.request.prompt) + next.request.max_tokens);
    if (pages > std::ssize(free_pages_)) break;
    next.pages.assign(free_pages_.end() - pages, free_pages_.end());
    free_pages_.resize(free_pages_.size() - pages);
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
  statistics_.running = std::ssize(running_);
  statistics_.free_pages = std::ssize(free_pages_);
  return !running_.empty();
}

// Every sequence that is answering gets its token. Prompts share the rest, oldest first. A prompt is cut at
// fixed places, so that its neighbours decide only when each chunk runs.
void Scheduler::step() {
  std::vector<Sequence*> members;
  std::vector<Piece> pieces;
  std::int64_t room = limits_.step_tokens() - std::ssize(running_);
  for (Sequence& sequence : running_) {
    std::span<const std::int32_t> tokens;
    if (sequence.answer.tokens.empty()) {
      tokens = std::span(sequence.request.prompt).subspan(sequence.cached);
      tokens = tokens.first(std::min(std::ssize(tokens), limits_.prompt_chunk));
    } else {
      tokens = std::span(sequence.answer.tokens).last(1);
    }
    if (std::ssize(tokens) - 1 > room) continue;
    room -= std::ssize(tokens) - 1;
    members.push_back(&sequence);
    pieces.push_back({tokens, sequence.cached, sequence.pages});
    sequence.cached += static_cast<std::int32_t>(tokens.size());
  }

  const std::vector<std::int32_t> picked = model_.step(pieces);
  const auto now = Clock::now();
  for (std::int64_t piece = 0; piece < std::ssize(members); ++piece) {
    auto& [request, arrival, pages, cached, answer, promise] = *members[piece];
    if (cached < std::ssize(request.prompt)) continue;
    answer.tokens.push_back(picked[piece]);
    answer.stopped = std::ranges::count(request.stop_tokens, picked[piece]) > 0;
    answer.microseconds.push_back((now - arrival) / std::chrono::microseconds(1));
    if (request.with_logits) answer.logits.push_back(model_.logits(piece));
  }
}

// Answers go out under the lock, so a client that has one finds it in the statistics, and room in the queue.
void Scheduler::retire() {
  const std::scoped_lock lock(mutex_);
  ++statistics_.steps;
  running_.remove_if([&](Sequence& sequence) {
    if (!sequence.finished()) return false;
    free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
    ++statistics_.answers;
    statistics_.prompt_tokens += std::ssize(sequence.request.prompt);
    statistics_.generated_tokens += std::ssize(sequence.answer.tokens);
    sequence.promise.set_value(std::move(sequence.answer));
    return true;
  });
  statistics_.running = std::ssize(running_);
  statistics_.free_pages = std::ssize(free_pages_);
}

}  // namespace server
