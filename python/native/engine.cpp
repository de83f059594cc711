#include "engine.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "kernels.hpp"
#include "launch.hpp"

namespace oncejit::python {
namespace {

using namespace nb::literals;
using std::optional;
using Path = std::filesystem::path;
using Self = nb::pointer_and_handle<BoundEngine>;

PyObject* the_default_engine = nullptr;  // owned; the GIL guards it

void set_default_engine(nb::object engine) {
  ++default_engine_number;
  nb::steal(std::exchange(the_default_engine, engine.release().ptr()));
}

void construct(BoundEngine* self, optional<Path> cache_dir, optional<std::uint64_t> cache_max_size,
               optional<bool> cache_shared, optional<std::vector<Path>> read_only_caches,
               optional<std::string> remote, optional<std::string> remote_secret,
               optional<bool> remote_read_only, optional<std::int64_t> remote_expiry_ms,
               optional<std::int64_t> remote_timeout_ms, optional<std::uint32_t> remote_pause_ms,
               optional<Path> remote_ca, optional<Path> remote_certificate, optional<bool> tuned,
               optional<int> emulate, optional<bool> frozen, optional<Path> frozen_manifest,
               optional<Path> record, optional<bool> strict, optional<Path> nvrtc, optional<Path> hiprtc,
               optional<std::uint32_t> lock_timeout_ms, optional<LogLevel> log_level, nb::callable log_sink,
               nb::callable on_event) {
  Options options{.cache_dir = std::move(cache_dir),
                  .cache_max_size = cache_max_size,
                  .cache_shared = cache_shared,
                  .read_only_caches = std::move(read_only_caches),
                  .remote = std::move(remote),
                  .remote_secret = std::move(remote_secret),
                  .remote_read_only = remote_read_only,
                  .remote_expiry = optional<std::chrono::milliseconds>(remote_expiry_ms),
                  .remote_timeout = optional<std::chrono::milliseconds>(remote_timeout_ms),
                  .remote_ca = std::move(remote_ca),
                  .remote_certificate = std::move(remote_certificate),
                  .tuned = tuned,
                  .emulate = emulate,
                  .frozen = frozen,
                  .frozen_manifest = std::move(frozen_manifest),
                  .record = std::move(record),
                  .strict = strict,
                  .log_level = log_level,
                  .nvrtc = std::move(nvrtc),
                  .hiprtc = std::move(hiprtc),
                  .log_sink =
                      [sink = Callback(std::move(log_sink))](LogLevel level, std::string_view line) {
                        sink.notify([&] { return nb::make_tuple(level, to_text(line)); });
                      },
                  .on_event =
                      [listener = Callback(std::move(on_event))](const Event& event) {
                        listener.notify([&] { return nb::make_tuple<nb::rv_policy::copy>(event); });
                      }};
  if (lock_timeout_ms) options.lock_timeout = std::chrono::milliseconds(*lock_timeout_ms);
  if (remote_pause_ms) options.remote_pause = std::chrono::milliseconds(*remote_pause_ms);
  new (self) BoundEngine(std::move(options));
}

/// Binds one of the engine's three ways to load a template, whose own arguments are `Given`.
template <class... Given>
auto loader(auto load) {
  return [load](Self self, Given... given, const std::vector<Path>& include_dirs,
                const std::vector<std::string>& compiler_options) {
    nb::object engine = nb::borrow(self.h);
    const Template loaded = [&] {
      const WithoutGil unlocked;
      return ((**self.p).*load)(given..., {include_dirs, compiler_options});
    }();
    return BoundTemplate{loaded, std::move(engine)};
  };
}

}  // namespace

BoundEngine::BoundEngine(Options options) {
  options.run_blocking = [](const std::function<void()>& work) {
    const WithoutGil unlocked;
    work();
  };
  const WithoutGil unlocked;
  engine_.emplace(options);
}

BoundEngine::~BoundEngine() {
  const WithoutGil unlocked;
  engine_.reset();
}

nb::object default_engine() {
  if (the_default_engine == nullptr) {
    nb::object engine = nb::module_::import_("oncejit").attr("Engine")();
    if (the_default_engine == nullptr) set_default_engine(std::move(engine));  // another thread may have won
  }
  return nb::borrow(the_default_engine);
}

void bind_engine(nb::module_& module) {
  const auto include_dirs = "include_dirs"_a = nb::tuple();
  const auto compiler_options = "compiler_options"_a = nb::tuple();
  nb::class_<BoundEngine>(module, "Engine")
      .def("__init__", construct, nb::kw_only(), "cache_dir"_a, "cache_max_size"_a, "cache_shared"_a,
           "read_only_caches"_a, "remote"_a, "remote_secret"_a, "remote_read_only"_a, "remote_expiry_ms"_a,
           "remote_timeout_ms"_a, "remote_pause_ms"_a, "remote_ca"_a, "remote_certificate"_a, "tuned"_a,
           "emulate"_a, "frozen"_a, "frozen_manifest"_a, "record"_a, "strict"_a, "nvrtc"_a, "hiprtc"_a,
           "lock_timeout_ms"_a, "log_level"_a, "log_sink"_a, "on_event"_a)
      .def("load", loader<const Path&>(&Engine::load), "file"_a, nb::kw_only(), include_dirs,
           compiler_options,
           "Reads a template and every header it includes. Its name is the file's, less the extension.")
      .def("load_source", loader<std::string_view, std::string_view>(&Engine::load_source), "name"_a,
           "source"_a, nb::kw_only(), include_dirs, compiler_options,
           "The same as `load`, for a template held in a string.")
      .def("builtin", loader<std::string_view>(&Engine::builtin), "name"_a, nb::kw_only(), include_dirs,
           compiler_options, "One of the templates that ship in the library.")
      .def_static("builtins", &Engine::builtins)
      .def(
          "devices", [](BoundEngine& self) { return self->devices(); }, ReleasesGil(),
          "The devices that this engine can launch on; none where there is no driver or no GPU.")
      .def(
          "synchronize",
          [](BoundEngine& self, optional<int> device, nb::handle stream) {
            Stream handle = stream_from(stream);
            const WithoutGil unlocked;
            self->synchronize(device.value_or(Device::current), handle);
          },
          "device"_a = nb::none(), "stream"_a = nb::none(),
          "Waits for a stream, by default the device's default one, and raises if a kernel in it failed.")
      .def("counters", [](BoundEngine& self) { return self->counters(); })
      .def("counters_by_template", [](BoundEngine& self) { return self->counters_by_template(); })
      .def("prometheus_text",
           [](BoundEngine& self) { return to_text(prometheus_text(self->counters_by_template())); })
      .def_prop_ro("cache_dir",
                   [](BoundEngine& self) {
                     return self->options().cache_dir == "" ? std::nullopt : self->options().cache_dir;
                   })
      .def_prop_ro(
          "remote",
          [](BoundEngine& self) {
            return self->options().remote == "" ? std::nullopt
                                                : optional(remote_name(*self->options().remote));
          },
          "The remote cache's address, without its user and password.")
      .def(
          "check_remote", [](BoundEngine& self) { check_remote(self->options()); }, ReleasesGil(),
          "Connects to the remote cache, signs in and reads. The error says why that fails.")
      .def_prop_ro("emulate", [](BoundEngine& self) { return self->options().emulate.value_or(0); });
  module.def("parse_size", parse_size);
  module.def("parse_milliseconds", [](std::string_view text) { return parse_duration(text).count(); });
  module.def("default_engine", default_engine, nb::sig("def default_engine() -> Engine"));
  module.def("set_default_engine", set_default_engine);
}

}  // namespace oncejit::python
