// Continuous batching: a request joins the batch at the next step, and leaves it with its last token.
#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <list>

#include "model.hpp"

namespace server {

/// It is within the limits, and its tokens are in the vocabulary.
struct Request {
  std::vector<std::int32_t> prompt;
  std::int64_t max_tokens = 0;
  std::vector<std::int32_t> stop_tokens;
  bool with_logits = false;
};

struct Answer {
  std::vector<std::int32_t> tokens;
  bool stopped = false;                    // by a stop token, which is the last one
  std::vector<std::int64_t> microseconds;  // from the request's arrival to each token
  std::vector<std::vector<float>> logits;  // from which each token was picked
};

struct Statistics {
  std::int64_t waiting = 0;
  std::int64_t running = 0;
  std::int64_t free_pages = 0;
  std::int64_t steps = 0;
  std::int64_t answers = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
};

class Scheduler {
 public:
  Scheduler(Model& model, const Limits& limits);

  /// From any thread. None if the queue is full.
  std::optional<std::future<Answer>> submit(Request request);
  [[nodiscard]] Statistics statistics() const;

  /// Takes steps until `stop` has been called and nothing is left. If the device fails, this throws, and so
  /// does the answer to every request, then and later.
  void run();
  void stop();

 private:
  struct Sequence {
    Request request;
    std::chrono::steady_clock::time_point arrival;
    std::vector<std::int32_t> pages;
    std::int32_t cached = 0;  // how many of its tokens are in the cache
    Answer answer;
    std::promise<Answer> promise;

    [[nodiscard]] bool finished() const {
      return answer.stopped || std::ssize(answer.tokens) == request.max_tokens;
    }
  };

  bool admit();
  void step();
  void retire();

  Model& model_;
  Limits limits_;
  std::list<Sequence> running_;  // this and the pages are for the thread in `run` alone
  std::vector<std::int32_t> free_pages_;

  mutable std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  std::list<Sequence> waiting_;
  Statistics statistics_;
  bool stopping_ = false;
  std::exception_ptr failure_;
};

}  // namespace server
