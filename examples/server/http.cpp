#include "http.hpp"

#include <httplib.h>
#include <sys/socket.h>

#include "messages.hpp"
#include "refusal.hpp"

namespace server {
namespace {

void set_error(httplib::Response& response, int status, const std::string& message) {
  response.status = status;
  response.set_content(error_json(message), "application/json");
}

/// Counts for itself, since the library's limit misses a chunked or compressed body. What is past the limit
/// is read and dropped, so that the client gets its answer rather than a reset connection.
std::string read_body(const httplib::ContentReader& read, std::size_t limit) {
  std::string body;
  std::size_t size = 0;
  const bool whole = read([&](const char* bytes, std::size_t count) {
    size += count;
    if (size <= limit) body.append(bytes, count);
    return true;
  });
  if (size > limit) refuse("the body has ", size, " bytes, and the limit is ", limit);
  if (!whole) refuse("the body is cut short or badly encoded; send all of it, with its Content-Length");
  return body;
}

/// The library has no settings for these two, so they are changed in its request, which is const only to us.
void correct_headers(const httplib::Request& request) {
  auto& changed = const_cast<httplib::Request&>(request);
  // It would use Brotli's slowest level, which takes 40 times as long as making an answer's text.
  changed.headers.erase("Accept-Encoding");
  // HTTP says that such a request has no body, but the library would wait for one.
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    changed.set_header("Content-Length", "0");
}

/// Turns away what no route takes, before the library reads its body into memory.
httplib::Server::HandlerResponse screen(const httplib::Request& request, httplib::Response& response) {
  const std::string route = request.method + " " + request.path;
  if (route != "POST /generate" && route != "GET /metrics") {
    set_error(response, 404, "there is no " + route + "; there are POST /generate and GET /metrics");
  } else if (request.is_multipart_form_data()) {
    set_error(response, 400, "the body is a multipart form, but must be JSON");
  } else {
    correct_headers(request);
    return httplib::Server::HandlerResponse::Unhandled;
  }
  response.set_header("Connection", "close");  // the body was left unread
  return httplib::Server::HandlerResponse::Handled;
}

}  // namespace

Http::Http(const std::string& host, int port, Scheduler& scheduler, const oncejit::Engine& engine,
           const Config& config, const Limits& limits)
    : server_(std::make_unique<httplib::Server>()), port_(port) {
  server_->set_pre_routing_handler(screen);
  server_->Post("/generate", [&](const httplib::Request&, httplib::Response& response,
                                 const httplib::ContentReader& read) {
    try {
      auto answer = scheduler.submit(parse_request(read_body(read, limits.body_bytes()), config, limits));
      if (answer) {
        response.set_content(answer_json(answer->get()), "application/json");
      } else {
        set_error(response, 503, "the batch and the queue are full; try again later");
      }
    } catch (const Refusal& refusal) {
      set_error(response, 400, refusal.what());
    } catch (const std::exception& failure) {
      set_error(response, 500, failure.what());
    }
  });
  server_->Get("/metrics", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(
        oncejit::prometheus_text(engine.counters_by_template()) + statistics_text(scheduler.statistics()),
        "text/plain; version=0.0.4");
  });
  listen(host, limits);
}

void Http::listen(const std::string& host, const Limits& limits) {
  // A connection holds a thread. The spare ones refuse requests and give the metrics while the queue is full.
  server_->new_task_queue = [threads = limits.max_batch + limits.max_queue + 16] {
    return new httplib::ThreadPool(threads);
  };
  server_->set_tcp_nodelay(true);
  server_->set_keep_alive_max_count(1000);
  // The library's own options would let a second server share the port unnoticed.
  int listening = -1;
  server_->set_socket_options([&listening](int socket) {
    const int yes = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    listening = socket;
  });
  const int asked = port_;
  if (asked == 0) port_ = server_->bind_to_any_port(host);
  if (asked == 0 ? port_ < 0 : !server_->bind_to_port(host, asked))
    refuse("cannot listen on ", host, " port ", asked, "; give a free --port, and a --host of this machine");
  server_->set_socket_options(nullptr);
  ::listen(listening, SOMAXCONN);  // the library's backlog of 5 would stall a burst of connections

  listener_ = std::thread([this] { server_->listen_after_bind(); });
  while (!server_->is_running()) std::this_thread::yield();  // until then, `stop` would do nothing
}

Http::~Http() {
  server_->stop();
  listener_.join();
}

}  // namespace server
