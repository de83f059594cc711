// The read-only values that the library reports.
#include <nanobind/operators.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kernels.hpp"

namespace oncejit::python {
namespace {

using CountByName = nb::typed<nb::dict, nb::str, int>;

CountByName counts_by_name(const Counters& counters) {
  nb::dict counts;
  for (const auto& [name, field] : counter_fields) counts[to_text(name)] = counters.*field;
  return counts;
}

CountByName counts_by_reason(const Counters& counters) {
  nb::dict counts;
  for (std::size_t i = 0; i < reason_names.size(); ++i) {
    if (counters.compiles_by_reason[i] != 0)
      counts[to_text(reason_names[i])] = counters.compiles_by_reason[i];
  }
  return counts;
}

void bind_counters(nb::module_& module) {
  nb::class_<Counters> counters(module, "Counters",
                                "The counts at one moment. Subtract two for those in between.");
  for (const auto& [name, field] : counter_fields) counters.def_ro(std::string(name).c_str(), field);
  counters.def_prop_ro("compiles_by_reason", counts_by_reason)
      .def("as_dict", counts_by_name)
      .def(
          "__sub__", [](Counters later, const Counters& earlier) { return later -= earlier; },
          nb::is_operator())
      .def(nb::self == nb::self,  // NOLINT(misc-redundant-expression)
           nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__",
           [](const Counters& self) { return nb::str("<Counters {}>").format(counts_by_name(self)); });
}

/// Gives a class the fields of the record that `record_of` finds in it.
template <class Holder, class RecordOf>
nb::class_<Holder> with_record(nb::class_<Holder> holder, RecordOf record_of) {
  return holder.def_prop_ro("name", [=](const Holder& self) { return to_text(record_of(self).name); })
      .def_prop_ro("settings",
                   [=](const Holder& self) { return to_dict(record_of(self).request.parameters); })
      .def_prop_ro("compiler_options", [=](const Holder& self) { return record_of(self).request.options; })
      .def_prop_ro("target", [=](const Holder& self) { return record_of(self).request.target; })
      .def_prop_ro("compiler", [=](const Holder& self) { return to_text(record_of(self).compiler); })
      .def_prop_ro("key", [=](const Holder& self) { return record_of(self).request.key().hex(); })
      .def_prop_ro("reason", [=](const Holder& self) { return name_of(record_of(self).why.reason); })
      .def_prop_ro("explanation", [=](const Holder& self) { return to_text(record_of(self).why.text); });
}

}  // namespace

void bind_records(nb::module_& module) {
  nb::enum_<LogLevel>(module, "LogLevel")
      .value("debug", LogLevel::debug)
      .value("info", LogLevel::info)
      .value("warn", LogLevel::warn)
      .value("error", LogLevel::error)
      .value("off", LogLevel::off);
  bind_counters(module);

  with_record(nb::class_<Event>(module, "Event", "Something that happened on a miss. Hits raise no events."),
              [](const Event& event) -> const Record& { return event.record; })
      .def_prop_ro("kind", [](const Event& self) { return name_of(self.kind); })
      .def_prop_ro("duration_ns", [](const Event& self) { return self.duration.count(); })
      .def_prop_ro("message", [](const Event& self) { return to_text(self.message); })
      .def("__repr__", [](const Event& self) { return to_text("<Event: " + self.message + ">"); });

  with_record(nb::class_<Fetched>(module, "Binary", "One specialization compiled for one target."),
              [](const Fetched& fetched) -> const Record& { return fetched.binary->record; })
      .def_prop_ro("outcome", [](const Fetched& self) { return name_of(self.outcome); })
      .def_prop_ro(
          "code",
          [](const Fetched& self) { return nb::bytes(self.binary->code.data(), self.binary->code.size()); })
      .def_prop_ro("listing", [](const Fetched& self) { return to_text(self.binary->listing); });

  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("index", &DeviceInfo::index)
      .def_ro("name", &DeviceInfo::name)
      .def_prop_ro("target", [](const DeviceInfo& self) { return self.target.name(); })
      .def_ro("warp_size", &DeviceInfo::warp_size)
      .def_ro("multiprocessors", &DeviceInfo::multiprocessors)
      .def_ro("max_shared_bytes", &DeviceInfo::max_shared_bytes);
}

}  // namespace oncejit::python
