#include <oncejit/error.hpp>

#include "bindings.hpp"
#include "gil.hpp"

namespace oncejit::python {
namespace {

const char* exception_name(Errc code) {
  switch (code) {
    case Errc::invalid_argument: return "InvalidArgumentError";
    case Errc::invalid_template: return "TemplateError";
    case Errc::compile_failed: return "CompileError";
    case Errc::unavailable: return "UnavailableError";
    case Errc::device: return "DeviceError";
    case Errc::frozen: return "FrozenError";
    case Errc::storm: return "StormError";
    case Errc::io: return "FileError";
    case Errc::damaged: return "DamagedError";
  }
  return "Error";
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

nb::object to_exception(const Error& error) {
  return nb::module_::import_("oncejit._errors").attr(exception_name(error.code()))(to_text(error.what()));
}

std::optional<Error> to_error(nb::handle exception) {
  const nb::object errors = nb::module_::import_("oncejit._errors");
  for (int number = 0; number <= static_cast<int>(Errc::damaged); ++number) {
    const auto code = static_cast<Errc>(number);
    if (exception.type().is(errors.attr(exception_name(code))))
      return Error(code, nb::str(exception).c_str());
  }
  return std::nullopt;
}

nb::str to_text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

void refuse(const std::string& message) { throw Error(Errc::invalid_argument, message); }

}  // namespace oncejit::python

NB_MODULE(_native, module) {
  using namespace oncejit::python;
  nb::set_leak_warnings(false);  // the default engine is never destroyed
  nb::register_exception_translator(translate_error);
  end_callbacks_at_exit();
  module.attr("version") = ONCEJIT_VERSION;
  bind_records(module);
  bind_kernels(module);
  bind_engine(module);
  bind_operations(module);
  bind_deployment(module);
  bind_tuning(module);
  bind_testing(module);
}
