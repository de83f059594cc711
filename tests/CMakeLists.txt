# Test code is compiled once and run once, so optimizing it costs more than it saves.
add_compile_options(-O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
if(NOT TARGET oncejit_cli)
  list(FILTER sources EXCLUDE REGEX "/tests/tools/")
endif()
if(ONCEJIT_SANITIZE STREQUAL "thread") # these are slow, and start no thread
  list(FILTER sources EXCLUDE REGEX "/tests/(ops/|kernel_sources/|jit/(compile|emulator_vocabulary)_test)")
endif()
add_executable(oncejit_tests ${sources})
oncejit_compile_by_folder(oncejit_tests)
target_include_directories(oncejit_tests PRIVATE .)
target_link_libraries(oncejit_tests PRIVATE oncejit_objects Catch2::Catch2WithMain)
# <iostream> is needed: a Catch2 built by g++ 13 leaves it to libstdc++ to set up std::cout, and that of g++ 12 does not.
target_precompile_headers(oncejit_tests PRIVATE
  <algorithm> <chrono> <filesystem> <functional> <iostream> <map> <memory> <mutex> <optional> <random> <thread>
  <catch2/catch_test_macros.hpp> <catch2/generators/catch_generators.hpp> <catch2/matchers/catch_matchers_string.hpp>)

add_dependencies(oncejit_tests oncejit_hiprtc)
if(TARGET oncejit_cli)
  add_dependencies(oncejit_tests oncejit_cli)
endif()

file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(oncejit_${name} ${source})
  target_include_directories(oncejit_${name} PRIVATE .)
  target_link_libraries(oncejit_${name} PRIVATE oncejit_objects)
  add_dependencies(oncejit_tests oncejit_${name})
endforeach()

file(GLOB fake_cuda_sources CONFIGURE_DEPENDS fake_cuda/*.cpp)
list(FILTER fake_cuda_sources EXCLUDE REGEX "_test\\.cpp$")
if(fake_cuda_sources)
  add_library(fake_cuda SHARED ${fake_cuda_sources})
  target_include_directories(fake_cuda PRIVATE .)
  target_include_directories(fake_cuda SYSTEM PRIVATE ${ONCEJIT_CUDA_INCLUDE_DIR})
  set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 CXX_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_cuda)
  add_dependencies(oncejit_tests fake_cuda)
endif()

add_library(nvtx_tool MODULE observe/nvtx_tool.cpp)
target_include_directories(nvtx_tool SYSTEM PRIVATE $<TARGET_PROPERTY:oncejit_objects,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(oncejit_tests nvtx_tool)

# This benchmark starts a server as the tests do.
if(ONCEJIT_BUILD_BENCH)
  add_executable(oncejit_bench_remote ${PROJECT_SOURCE_DIR}/bench/remote.cpp support/redis_server.cpp)
  target_include_directories(oncejit_bench_remote PRIVATE .)
  target_link_libraries(oncejit_bench_remote PRIVATE oncejit_objects benchmark::benchmark)
endif()

# A sanitized library needs its sanitizer in every program that loads it, so it is no package.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  if(NOT (ONCEJIT_SANITIZE AND folder MATCHES "/packaging$"))
    add_subdirectory(${folder})
  endif()
endforeach()

list(APPEND CMAKE_MODULE_PATH ${Catch2_DIR} ${Catch2_SOURCE_DIR}/extras)
include(Catch)
catch_discover_tests(oncejit_tests DISCOVERY_MODE PRE_TEST PROPERTIES SKIP_RETURN_CODE 4)
