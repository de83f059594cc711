# Writes the files under ROOT into the C++ source OUTPUT. Run as `cmake -DROOT=... -DOUTPUT=... -P embed.cmake`.
file(GLOB_RECURSE names RELATIVE "${ROOT}" "${ROOT}/*.cu" "${ROOT}/*.cuh" "${ROOT}/*.hpp")
list(SORT names)
set(rows "")
foreach(name IN LISTS names)
  file(READ "${ROOT}/${name}" text)
  string(APPEND rows "    {\"${name}\", R\"oncejit_file(${text})oncejit_file\"sv},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"jit/source/embedded.hpp\"

std::span<const oncejit::jit::EmbeddedFile> oncejit::jit::embedded_files() {
  using namespace std::string_view_literals;
  static constexpr EmbeddedFile files[] = {
${rows}  };
  return files;
}
")
