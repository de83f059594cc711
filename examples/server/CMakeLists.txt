# Part of oncejit's own build, or a project by itself against the installed package.
cmake_minimum_required(VERSION 3.22...3.31)
if(NOT TARGET oncejit::oncejit)
  project(example_server CXX)
  find_package(oncejit 0.1 REQUIRED)
  find_package(nlohmann_json 3.10 REQUIRED)
  find_package(Threads REQUIRED)
  find_path(ONCEJIT_CUDA_PREFIX include/cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /usr)
endif()

# A compiled cpp-httplib must be used with the macros that it was built with, which both of these give.
find_package(httplib CONFIG QUIET)
find_package(PkgConfig QUIET)
if(TARGET httplib::httplib)
  set(httplib httplib::httplib)
elseif(PKG_CONFIG_FOUND)
  pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib>=0.11)
  set(httplib PkgConfig::httplib)
endif()
if(NOT TARGET "${httplib}")
  message(WARNING "example_server is left out. It needs cpp-httplib 0.11 or later: install libcpp-httplib-dev and pkg-config.")
  return()
endif()

# The program carries its kernels' source, so that it can be moved.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tokens.cu)
file(READ tokens.cu source)
file(CONFIGURE OUTPUT tokens_source.inc CONTENT "R\"source(@source@)source\"" @ONLY)

add_executable(example_server checkpoint.cpp cuda_backend.cpp host_backend.cpp http.cpp main.cpp messages.cpp
                              model.cpp scheduler.cpp)
target_include_directories(example_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_server PRIVATE oncejit::oncejit nlohmann_json::nlohmann_json ${httplib} Threads::Threads
                                             ${CMAKE_DL_LIBS})
if(ONCEJIT_CUDA_PREFIX)
  target_include_directories(example_server SYSTEM PRIVATE ${ONCEJIT_CUDA_PREFIX}/include)
  # Where cuBLAS is looked for at run time, after LD_LIBRARY_PATH.
  set_target_properties(example_server PROPERTIES BUILD_RPATH "${ONCEJIT_CUDA_PREFIX}/lib64;${ONCEJIT_CUDA_PREFIX}/lib")
endif()
