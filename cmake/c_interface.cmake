# What src/c/ needs beyond the rest of the library. Any DLPack from 0.6 on will do: DLTensor has not changed since.
find_path(ONCEJIT_SYSTEM_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(ONCEJIT_SYSTEM_DLPACK_INCLUDE_DIR)
  set(dlpack_include_dir ${ONCEJIT_SYSTEM_DLPACK_INCLUDE_DIR})
elseif(ONCEJIT_DLPACK_INCLUDE_DIR)
  set(dlpack_include_dir ${ONCEJIT_DLPACK_INCLUDE_DIR}) # from the Python package's build requirements
else()
  message(STATUS "Fetching DLPack v1.2. Without a network, install libdlpack-dev 0.6 or later.")
  FetchContent_Declare(dlpack URL https://github.com/dmlc/dlpack/archive/refs/tags/v1.2.tar.gz SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(dlpack)
  set(dlpack_include_dir ${dlpack_SOURCE_DIR}/include)
endif()
target_include_directories(oncejit_objects SYSTEM PUBLIC ${dlpack_include_dir})
target_include_directories(oncejit SYSTEM INTERFACE $<BUILD_INTERFACE:${dlpack_include_dir}>)

set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/c/boundary.cpp TARGET_DIRECTORY oncejit_objects
             PROPERTY COMPILE_DEFINITIONS ONCEJIT_VERSION="${PROJECT_VERSION}")
