# conda-forge's ROCm lacks HIP's headers. Triton carries them, and comes with PyTorch into the Python
# environment that ./dev keeps beside that ROCm.
file(GLOB in_triton CONFIGURE_DEPENDS
     ${ONCEJIT_ROCM_PREFIX}/../venv-*/lib/python*/site-packages/triton/backends/amd/include)
find_path(hip_headers hip/hip_runtime_api.h PATHS ${ONCEJIT_ROCM_PREFIX}/include ${in_triton} NO_DEFAULT_PATH NO_CACHE)
if(NOT hip_headers)
  return()
endif()

add_library(fake_hip SHARED fake_hip.cpp declarations.cpp)
target_include_directories(fake_hip PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fake_hip SYSTEM PRIVATE ${hip_headers})
# After the system's, since a conda prefix has its own copies of common headers.
target_compile_options(fake_hip PRIVATE -idirafter${ONCEJIT_ROCM_PREFIX}/include)
target_compile_definitions(fake_hip PRIVATE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
set_target_properties(fake_hip PROPERTIES OUTPUT_NAME amdhip64 SUFFIX .so.6 CXX_VISIBILITY_PRESET default
                                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_hip)
add_dependencies(oncejit_tests fake_hip)
