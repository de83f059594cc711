#include "support/sample_binary.hpp"

#include <algorithm>

#include "cache/hasher.hpp"

namespace oncejit::test {

Binary sample_binary(int head_dim, const std::string& name, std::size_t code_size) {
  Binary binary;
  binary.record = {.name = name,
                   .compiler = "NVRTC 13.0",
                   .request = {.parameters = {{"T", "bf16"}, {"head_dim", std::to_string(head_dim)}},
                               .target = "sm_90",
                               .toolchain = cache::hash_of("NVRTC 13.0")},
                   .why = {.text = "first use"},
                   .compile_time = std::chrono::milliseconds(75),
                   .created = std::chrono::sys_seconds(std::chrono::seconds(1'700'000'000))};
  binary.entry_points = {
      {name, "_Z" + name, {{true, false, bf16, 2}, {false, false, i64, 8}}, {{"registers", 32}}}};
  set_source(binary, name + ".cu", "#include \"detail/config.h\"\n__global__ void " + name + "() {}\n");
  set_source(binary, "detail/config.h", "#define FAST 1\n");
  binary.code = key_of(binary).hex();
  binary.code.resize(code_size, '.');
  binary.listing = "ret;\n";
  return binary;
}

Binary random_binary(std::mt19937_64& random) {
  const auto text = [&] {
    std::string bytes(random() % 24, '\0');
    for (auto& byte : bytes) byte = static_cast<char>(random());
    return bytes;
  };
  const auto some = [&](auto& list, const auto& make) {
    for (auto count = random() % 4; count > 0; --count) list.push_back(make());
  };
  const auto flag = [&] { return random() % 2 == 0; };

  Binary binary{.code = text(), .listing = text()};
  binary.record = {text(),
                   text(),
                   {.sources = cache::hash_of(text()), .target = text(), .toolchain = cache::hash_of(text())},
                   {static_cast<Reason>(random() % reason_names.size()), text(), std::nullopt},
                   std::chrono::nanoseconds(random()),
                   std::chrono::sys_seconds(std::chrono::seconds(random()))};
  if (flag()) binary.record.why.nearest = Key{cache::hash_of(text())};
  some(binary.record.request.parameters, [&] { return std::pair{text(), text()}; });
  some(binary.record.request.options, text);
  some(binary.sources, [&] { return SourceFile{text(), cache::hash_of(text()), text()}; });
  some(binary.entry_points, [&] {
    EntryPoint entry_point{text(), text()};
    some(entry_point.resources, [&] { return std::pair{text(), random()}; });
    some(entry_point.parameters, [&] {
      ValueType type{flag(), flag(), std::nullopt, static_cast<std::uint32_t>(random())};
      if (flag()) type.dtype = static_cast<DType>(random() % detail::dtypes.size());
      return type;
    });
    return entry_point;
  });
  return binary;
}

void set_source(Binary& binary, const std::string& name, const std::string& text) {
  auto file = std::ranges::find(binary.sources, name, &SourceFile::name);
  if (file == binary.sources.end()) file = binary.sources.emplace(file);
  *file = {name, cache::hash_of(text), text};
  cache::Hasher hasher;
  for (const auto& source : binary.sources) hasher.add(source.hash);
  binary.record.request.sources = hasher.finish();
}

}  // namespace oncejit::test
