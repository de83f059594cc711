find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "oncejit's Python package needs Python 3.10 or later with its headers. Install python3-dev.")
endif()
# nanobind takes this target, which CMake has from 3.26, as leave to use the stable ABI. Linux links nothing for it.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule INTERFACE IMPORTED)
endif()

# Where the build requirements of pyproject.toml are installed.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED PATHS ${python_path} NO_DEFAULT_PATH)
find_path(ONCEJIT_DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${python_path}
          PATH_SUFFIXES tvm_ffi/3rdparty/dlpack/include NO_DEFAULT_PATH REQUIRED)
if(NOT ONCEJIT_CUDA_PREFIX)
  find_path(ONCEJIT_CUDA_INCLUDE_DIR cuda.h PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/include NO_DEFAULT_PATH)
endif()
