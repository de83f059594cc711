#include <oncejit/engine.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "jit/engine_state.hpp"
#include "jit/source/embedded.hpp"

namespace oncejit {

Engine::Engine(const Options& options) : state_(&jit::EngineState::create(options)) {
  try {
    if (const auto file = state_->options().frozen_manifest.value_or(""); !file.empty()) {
      freeze(Manifest::read(file));
    } else if (state_->options().frozen == true) {
      freeze();
    }
  } catch (...) {
    state_->close();
    throw;
  }
}

Engine::~Engine() { state_->close(); }

jit::Recipe jit::file_recipe(const std::filesystem::path& file, const TemplateOptions& options) {
  const std::string text = base::read_file(file, jit::most_source_bytes);
  const jit::Origin origin{jit::Origin::Kind::file, std::filesystem::absolute(file)};
  return {file.stem(), text, origin, options};
}

jit::Recipe jit::source_recipe(std::string_view name, std::string_view source,
                               const TemplateOptions& options) {
  if (name.empty())
    throw Error(Errc::invalid_argument, "the template's name is empty; counters and logs need one");
  if (source.size() > jit::most_source_bytes) {
    base::fail(Errc::invalid_template, "{}: it has {} bytes, and the limit is {}", name, source.size(),
               jit::most_source_bytes);
  }
  return {std::string(name), source, {jit::Origin::Kind::string, name}, options};
}

jit::Recipe jit::builtin_recipe(std::string_view name, const TemplateOptions& options) {
  const auto* file = jit::find_embedded(base::format("{}.cu", name));
  if (file == nullptr) {
    base::fail(Errc::invalid_argument, "no built-in template is called '{}'; there are: {}", name,
               base::join(Engine::builtins(), ", "));
  }
  return {std::string(name), file->text, {jit::Origin::Kind::builtin, file->name}, options};
}

Template Engine::load(const std::filesystem::path& file, const TemplateOptions& options) {
  return Template(state_->add(jit::file_recipe(file, options)));
}

Template Engine::load_source(std::string_view name, std::string_view source, const TemplateOptions& options) {
  return Template(state_->add(jit::source_recipe(name, source, options)));
}

Template Engine::builtin(std::string_view name, const TemplateOptions& options) {
  return Template(state_->add(jit::builtin_recipe(name, options)));
}

std::vector<std::string> Engine::builtins() {
  std::vector<std::string> names;
  for (const auto& file : jit::embedded_files()) {
    if (file.name.ends_with(".cu")) names.emplace_back(file.name.substr(0, file.name.size() - 3));
  }
  return names;
}

CompilerInfo Engine::compiler(Platform platform) const {
  const jit::Toolchain& toolchain = state_->fetcher().compiler(platform).toolchain();
  return {toolchain.description, toolchain.file};
}

std::vector<DeviceInfo> Engine::devices() const { return state_->devices(); }

const DeviceInfo& Engine::device(Device device, Stream stream) const {
  return state_->context(device, stream).info();
}

void Engine::synchronize(Device device, Stream stream) const try {
  state_->context(device, stream).synchronize(stream);
} catch (const jit::DriverShutDown&) {
  return;  // as a launch does while the process exits
}

Buffer Engine::allocate(DType dtype, std::size_t count, Device device) const {
  return {state_->context(device, nullptr), dtype, count};
}

Manifest Engine::manifest() const { return state_->recorder().manifest(); }

CountersByTemplate Engine::counters_by_template() const { return state_->counters(); }

const Options& Engine::options() const { return state_->options(); }

}  // namespace oncejit
