include(FetchContent)

# Defines `target` from the installed package `name`, or else from the release `tag` of a GitHub repository.
macro(oncejit_find_or_fetch name version target debian_package repository tag)
  if(NOT TARGET ${target})
    find_package(${name} ${version} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target})
    message(STATUS "Fetching ${name} ${tag}. Without a network, install ${debian_package} ${version} or later.")
    # With no CMakeLists.txt in SOURCE_SUBDIR this only downloads, so the library stays out of `all` and `install`.
    FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    FetchContent_GetProperties(${name} SOURCE_DIR ${name}_SOURCE_DIR BINARY_DIR ${name}_BINARY_DIR)
    add_subdirectory(${${name}_SOURCE_DIR} ${${name}_BINARY_DIR} EXCLUDE_FROM_ALL)
    get_target_property(fetched ${target} ALIASED_TARGET)
    set_property(TARGET ${fetched} PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES
                 $<TARGET_PROPERTY:${fetched},INTERFACE_INCLUDE_DIRECTORIES>)
  endif()
endmacro()

find_package(Threads REQUIRED)

set(SPDLOG_FMT_EXTERNAL ON)
set(BENCHMARK_ENABLE_TESTING OFF)
oncejit_find_or_fetch(fmt 8 fmt::fmt-header-only libfmt-dev fmtlib/fmt 10.2.1)
oncejit_find_or_fetch(spdlog 1.9 spdlog::spdlog_header_only libspdlog-dev gabime/spdlog v1.14.1)
oncejit_find_or_fetch(nlohmann_json 3.10 nlohmann_json::nlohmann_json nlohmann-json3-dev nlohmann/json v3.11.3)
if(ONCEJIT_BUILD_TOOLS)
  oncejit_find_or_fetch(CLI11 2.1 CLI11::CLI11 libcli11-dev CLIUtils/CLI11 v2.4.2)
endif()
if(ONCEJIT_BUILD_BENCH)
  oncejit_find_or_fetch(benchmark 1.6 benchmark::benchmark libbenchmark-dev google/benchmark v1.8.3)
endif()
if(ONCEJIT_BUILD_TESTS)
  # Before 3.7.1, four failed assertions gave the exit status that means "skipped".
  oncejit_find_or_fetch(Catch2 3.7.1 Catch2::Catch2 libcatch2-dev catchorg/Catch2 v3.8.0)
endif()

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.74 CONFIG QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  message(FATAL_ERROR "oncejit needs a static Boost.Context, 1.74 or later. Install libboost-context-dev.")
endif()

find_library(ONCEJIT_SODIUM_LIBRARY NAMES libsodium.a sodium)
find_path(ONCEJIT_SODIUM_INCLUDE_DIR sodium.h)
if(NOT ONCEJIT_SODIUM_LIBRARY OR NOT ONCEJIT_SODIUM_INCLUDE_DIR)
  message(FATAL_ERROR "oncejit needs libsodium. Install libsodium-dev.")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/hiredis.cmake)
# Only the headers: the library is opened when a TLS server is first asked for something.
find_path(ONCEJIT_OPENSSL_INCLUDE_DIR openssl/ssl.h)
if(NOT ONCEJIT_OPENSSL_INCLUDE_DIR)
  message(FATAL_ERROR "oncejit needs OpenSSL's headers. Install libssl-dev.")
endif()

if(ONCEJIT_BUILD_PYTHON)
  include(${CMAKE_CURRENT_LIST_DIR}/python.cmake)
endif()

# Only CUDA's headers are needed to build. Both prefixes are places to look for the compilers at run time, so a
# Python build's temporary folder gives headers but no prefix.
if(NOT ONCEJIT_CUDA_INCLUDE_DIR)
  find_path(ONCEJIT_CUDA_PREFIX include/cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /usr
            DOC "Where CUDA is installed")
  set(ONCEJIT_CUDA_INCLUDE_DIR ${ONCEJIT_CUDA_PREFIX}/include)
endif()
foreach(header cuda.h nvrtc.h nvtx3/nvToolsExt.h)
  if(NOT EXISTS ${ONCEJIT_CUDA_INCLUDE_DIR}/${header})
    message(FATAL_ERROR "oncejit needs CUDA's ${header}. Set ONCEJIT_CUDA_PREFIX to a CUDA toolkit, 12.0 or later, "
                        "or run ./dev build, which unpacks NVIDIA's wheels.")
  endif()
endforeach()
set(ONCEJIT_ROCM_PREFIX "" CACHE PATH "Where ROCm is, or will be, installed")
