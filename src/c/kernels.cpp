// Templates, their specializations, and launches.
#include "c/handles.hpp"
#include "jit/signature.hpp"
#include "jit/source/declarations.hpp"

using namespace oncejit;
using namespace oncejit::c;

namespace {

/// The caller's list in the engine's types, on the stack. Unused places are left unset, since clearing them
/// would cost more than the rest of a launch.
template <class Item, std::size_t capacity>
class Converted {
 public:
  template <class Given, class Convert>
  Converted(const Given* given, std::size_t count, std::string_view name, const Convert& convert)
      : count_(count) {
    if (count > capacity)
      base::fail(Errc::invalid_argument, "there are {} {}, and the limit is {}", count, name, capacity);
    const std::span list = list_of(given, count, name);
    for (std::size_t i = 0; i < count; ++i) std::construct_at(&items_[i], convert(list[i], i));
  }

  [[nodiscard]] std::span<const Item> items() const { return {items_, count_}; }

 private:
  union {
    Item items_[capacity];
  };
  std::size_t count_;
};

Setting setting_of(const oncejit_setting& given, std::size_t /*index*/ = 0) {
  return {std::string_view(text_of(given.name, "a setting's name")),
          given.text != nullptr ? jit::parse_value(given.text) : Value(given.integer)};
}

template <class Load>
oncejit_status load_with(const oncejit_template_options* options, oncejit_template** loaded, char** message,
                         const Load& load) {
  return guarded(message, [&] {
    auto& made = result(loaded, "loaded");
    const auto given = options != nullptr ? read_struct(options, "options") : oncejit_template_options{};
    TemplateOptions converted;
    for (const char* folder : list_of(given.include_dirs, given.include_dir_count, "include_dirs"))
      converted.include_dirs.emplace_back(text_of(folder, "an include folder"));
    for (const char* option :
         list_of(given.compiler_options, given.compiler_option_count, "compiler_options"))
      converted.compiler_options.emplace_back(text_of(option, "a compiler option"));
    made = handle_of(load(converted));
  });
}

Argument pointer_to(std::optional<DType> dtype, const void* address, bool read_only = false) {
  const auto size = static_cast<std::uint32_t>(dtype ? size_of(*dtype) : 0);
  return {{.pointer = true, .read_only = read_only, .dtype = dtype, .size = size}, address};
}

/// Arguments count from 1, as in the engine's messages.
[[noreturn]] void refuse_argument(std::size_t index, const std::string& problem) {
  base::fail(Errc::invalid_argument, "argument {} {}", index + 1, problem);
}

/// A tensor names the launch's device, so that the engine refuses memory that the kernel cannot reach.
Argument tensor_argument(const DLTensor* given, std::size_t index, Device& device) {
  if (given == nullptr) refuse_argument(index, "is a null tensor; give a null pointer as ONCEJIT_POINTER");
  const ops::Tensor tensor = tensor_from_dlpack(
      *given, [&] { return base::format("argument {}", index + 1); },
      [&] { return dlpack_dtype_name(given->dtype); });
  if (device == Device()) device = tensor.device;
  if (tensor.device != device)
    refuse_argument(index, "is on another device than the launch or an earlier tensor; move them to one");
  return pointer_to(tensor.dtype, tensor.data);
}

Argument argument_of(const oncejit_argument& given, std::size_t index, Device& device) {
  switch (given.kind) {
    case ONCEJIT_INTEGER: return given.integer;
    case ONCEJIT_UNSIGNED: return static_cast<std::uint64_t>(given.integer);
    case ONCEJIT_REAL: return given.real;
    case ONCEJIT_POINTER:
    case ONCEJIT_CONST_POINTER: {
      std::optional<DType> dtype;
      if (std::bit_cast<std::uint32_t>(given.dtype) != 0) dtype = dtype_of(given.dtype, "a pointer's dtype");
      return pointer_to(dtype, given.address, given.kind == ONCEJIT_CONST_POINTER);
    }
    case ONCEJIT_TENSOR: return tensor_argument(static_cast<const DLTensor*>(given.address), index, device);
    case ONCEJIT_STRUCT:
      if (given.address == nullptr || given.integer <= 0 || !std::in_range<std::uint32_t>(given.integer))
        refuse_argument(index, "is a struct, so it needs an address, and its size in `integer`");
      return {{.size = static_cast<std::uint32_t>(given.integer)}, given.address};
    default:
      refuse_argument(index,
                      base::format("has the kind {}; set it to ONCEJIT_INTEGER or another", given.kind));
  }
}

Dim3 size_from(const std::int64_t (&sides)[3]) { return {sides[0], sides[1], sides[2]}; }

}  // namespace

oncejit_status oncejit_load(oncejit_engine* engine, const char* file, const oncejit_template_options* options,
                            oncejit_template** loaded, char** message) {
  return load_with(options, loaded, message, [&](const TemplateOptions& converted) {
    return engine_of(engine).load(text_of(file, "file"), converted);
  });
}

oncejit_status oncejit_load_source(oncejit_engine* engine, const char* name, const char* source,
                                   const oncejit_template_options* options, oncejit_template** loaded,
                                   char** message) {
  return load_with(options, loaded, message, [&](const TemplateOptions& converted) {
    return engine_of(engine).load_source(text_of(name, "name"), text_of(source, "source"), converted);
  });
}

oncejit_status oncejit_load_builtin(oncejit_engine* engine, const char* name,
                                    const oncejit_template_options* options, oncejit_template** loaded,
                                    char** message) {
  return load_with(options, loaded, message, [&](const TemplateOptions& converted) {
    return engine_of(engine).builtin(text_of(name, "name"), converted);
  });
}

oncejit_status oncejit_specialize(oncejit_template* loaded, const oncejit_setting* settings,
                                  size_t setting_count, oncejit_kernel* kernel, char** message) {
  return guarded(message, [&] {
    auto& found = result(kernel, "kernel");
    const Converted<Setting, 64> converted(settings, setting_count, "settings", setting_of);
    found = handle_of(template_of(loaded).specialize(converted.items()));
  });
}

oncejit_status oncejit_specializations(oncejit_template* loaded, const oncejit_setting* fixed,
                                       size_t fixed_count, oncejit_kernel* kernels, size_t capacity,
                                       size_t* count, char** message) {
  return guarded(message, [&] {
    auto& found = result(count, "count");
    const std::span places = list_of(kernels, capacity, "kernels");
    Settings settings;
    for (const auto& given : list_of(fixed, fixed_count, "fixed")) {
      const Setting setting = setting_of(given);
      settings.emplace_back(setting.name.text, spelling_of(setting.value));
    }
    const std::vector<Kernel> all = template_of(loaded).specializations(settings);
    for (std::size_t i = 0; i < std::min(all.size(), capacity); ++i) places[i] = handle_of(all[i]);
    found = all.size();
  });
}

oncejit_status oncejit_kernel_entry(oncejit_kernel kernel, const char* name, oncejit_kernel* entry,
                                    char** message) {
  return guarded(message, [&] {
    auto& found = result(entry, "entry");
    found = handle_of(kernel_of(kernel).entry(std::string_view(text_of(name, "name"))));
  });
}

oncejit_status oncejit_kernel_integer(oncejit_kernel kernel, const char* parameter, int64_t* value,
                                      char** message) {
  return guarded(message, [&] {
    auto& found = result(value, "value");
    found = kernel_of(kernel).integer(std::string_view(text_of(parameter, "parameter")));
  });
}

oncejit_status oncejit_prepare(oncejit_kernel kernel, DLDevice device, void* stream, char** message) {
  return guarded(message, [&] { kernel_of(kernel).prepare(device_of(device), stream); });
}

oncejit_status oncejit_try_prepare(oncejit_kernel kernel, DLDevice device, void* stream, int32_t* ready,
                                   char** message) {
  return guarded(message, [&] {
    auto& found = result(ready, "ready");
    found = kernel_of(kernel).try_prepare(device_of(device), stream) ? 1 : 0;
  });
}

oncejit_status oncejit_launch(oncejit_kernel kernel, const oncejit_launch_options* options,
                              const oncejit_argument* arguments, size_t argument_count, char** message) {
  return guarded(message, [&] {
    const auto given = read_struct(options, "options");
    const Dim3 cluster = size_from(given.cluster);
    Launch launch{.grid = size_from(given.grid),
                  .block = size_from(given.block),
                  .shared_bytes = given.shared_bytes,
                  .stream = given.stream,
                  .device = device_of(given.device),
                  .cluster = cluster == Dim3(0, 0, 0) ? Dim3() : cluster,
                  .cooperative = given.cooperative != 0,
                  .overlap = given.overlap != 0};
    const Converted<Argument, jit::most_kernel_parameters> converted(
        arguments, argument_count, "arguments", [&](const oncejit_argument& each, std::size_t index) {
          return argument_of(each, index, launch.device);
        });
    kernel_of(kernel).launch_with(launch, converted.items());
  });
}
