// A server for Llama-family checkpoints that embeds oncejit. It warms, freezes, and then serves.
#include <getopt.h>
#include <semaphore.h>

#include <charconv>
#include <csignal>
#include <iostream>

#include "http.hpp"
#include "refusal.hpp"

namespace server {
namespace {

constexpr std::string_view usage = R"(Usage: example_server CHECKPOINT [OPTION]...

Serves POST /generate and GET /metrics. With no GPU, set ONCEJIT_EMULATE=32.

  --host ADDRESS    Where to listen (127.0.0.1)
  --port N          0 takes a free one (8080)
  --dtype TYPE      Round the weights to bf16 or f16 (by default, all must be stored in one of those)
  --max-length N    Tokens of a prompt and its answer (4096, or fewer if the model or the cache holds fewer)
  --max-batch N     Requests that run together (64)
  --max-queue N     Requests that may wait beyond those (256)
  --prompt-chunk N  The most tokens of one prompt in a step (512)
  --cache-tokens N  Tokens of all running requests (65536)
)";

struct Command {
  std::filesystem::path checkpoint;  // empty for --help
  std::optional<oncejit::DType> dtype;
  std::string host = "127.0.0.1";
  std::int64_t port = 8080;
  Limits limits;
};

struct NumberOption {
  const char* name;
  std::int64_t& value;
  std::int64_t least;
  std::int64_t most;

  void set(std::string_view text) const {
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
    if (failure != std::errc() || end != text.end() || value < least || value > most)
      refuse("--", name, " is '", text, "', but must be an integer from ", least, " to ", most);
  }
};

oncejit::DType dtype_from(std::string_view text) {
  if (text != "bf16" && text != "f16") refuse("--dtype is '", text, "', but must be bf16 or f16");
  return text == "f16" ? oncejit::f16 : oncejit::bf16;
}

Command parse_command(int count, char** words) {
  Command command;
  Limits& limits = command.limits;
  const std::vector<NumberOption> numbers{{"port", command.port, 0, 65535},
                                          {"max-length", limits.max_length, 2, 1 << 24},
                                          {"max-batch", limits.max_batch, 1, 1024},
                                          {"max-queue", limits.max_queue, 0, 4096},
                                          {"prompt-chunk", limits.prompt_chunk, 1, 8192},
                                          {"cache-tokens", limits.cache_tokens, 2, 1 << 30}};
  std::vector<option> options;
  for (const auto& number : numbers) options.push_back({number.name, required_argument, nullptr, 'n'});
  options.insert(options.end(), {{"host", required_argument, nullptr, 'a'},
                                 {"dtype", required_argument, nullptr, 'd'},
                                 {"help", no_argument, nullptr, 'h'},
                                 {}});
  for (int index = 0, kind = 0; (kind = ::getopt_long(count, words, "h", options.data(), &index)) != -1;) {
    switch (kind) {
      case 'n': numbers[index].set(optarg); break;
      case 'a': command.host = optarg; break;
      case 'd': command.dtype = dtype_from(optarg); break;
      case 'h': return {};
      default: refuse("--help lists the options");
    }
  }
  if (count - optind != 1 || *words[optind] == '\0') refuse("give one checkpoint's folder; --help says more");
  command.checkpoint = words[optind];
  return command;
}

std::unique_ptr<Backend> make_backend(oncejit::Engine& engine) {
  const oncejit::DeviceInfo& device = engine.device();
  if (device.target.platform() == oncejit::Platform::host) return make_host_backend();
  if (device.target.platform() == oncejit::Platform::cuda) return make_cuda_backend(engine);
  refuse("the device is ", device.name, ", but this server's matrix products need cuBLAS and an NVIDIA GPU");
}

/// After this no request can wait for a compiler: one that needed it would be an error.
void warm_and_freeze(oncejit::Engine& engine, const std::vector<oncejit::Kernel>& kernels) {
  for (const auto& item : engine.warm(kernels).items) {
    if (item.failure) throw oncejit::Error(*item.failure);
  }
  for (const auto& kernel : kernels) kernel.prepare();
  engine.freeze();
}

sem_t stop_asked;  // a signal handler may post a semaphore, and little else

void handle_stop_signals(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, handler));
}

void serve(Command command) {
  Checkpoint checkpoint(command.checkpoint, command.dtype);
  Limits& limits = command.limits;
  limits.max_length = std::min({limits.max_length, limits.cache_tokens, checkpoint.config().max_positions});

  oncejit::Engine engine;
  const auto backend = make_backend(engine);
  Model model(engine, *backend, std::move(checkpoint), limits);
  warm_and_freeze(engine, model.kernels());
  model.record_steps();

  Scheduler scheduler(model, limits);
  std::optional<Http> http(std::in_place, command.host, static_cast<int>(command.port), scheduler, engine,
                           model.config(), limits);
  ::sem_init(&stop_asked, 0, 0);
  handle_stop_signals([](int) { ::sem_post(&stop_asked); });
  auto steps = std::async(std::launch::async, [&] {
    try {
      scheduler.run();
    } catch (...) {
      ::sem_post(&stop_asked);
      throw;
    }
  });
  std::cout << "Serving up to " << limits.max_length << " tokens on " << engine.device().name << " at http://"
            << command.host << ':' << http->port() << '\n'
            << std::flush;

  while (::sem_wait(&stop_asked) != 0) continue;
  handle_stop_signals(SIG_DFL);  // a second signal does not wait for the requests under way
  http.reset();
  scheduler.stop();
  steps.get();
}

}  // namespace
}  // namespace server

int main(int count, char** words) try {
  const server::Command command = server::parse_command(count, words);
  if (command.checkpoint.empty()) {
    std::cout << server::usage;
  } else {
    server::serve(command);
  }
} catch (const std::exception& error) {
  std::cerr << "example_server: " << error.what() << '\n';
  return 1;
}
