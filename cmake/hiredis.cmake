# Defines oncejit_hiredis: a static hiredis, 1.0 or later, so that liboncejit needs no other library and can hide
# its symbols. Debian 12's is too old and conda-forge's is shared, so it is often built here, which takes seconds.
set(ONCEJIT_DOWNLOAD_DIR ${PROJECT_BINARY_DIR}/_deps CACHE PATH "Where hiredis's source is kept")
set(ONCEJIT_HIREDIS_SOURCE_DIR "" CACHE PATH "hiredis's source, 1.0 or later, where nothing can be downloaded")

function(oncejit_find_hiredis)
  find_library(archive libhiredis.a NO_CACHE)
  find_path(headers hiredis.h PATH_SUFFIXES hiredis NO_CACHE)
  if(archive AND headers)
    file(STRINGS ${headers}/hiredis.h recent REGEX "^#define HIREDIS_MAJOR [1-9]")
    if(recent)
      add_library(oncejit_hiredis STATIC IMPORTED)
      set_target_properties(oncejit_hiredis PROPERTIES IMPORTED_LOCATION ${archive} INTERFACE_INCLUDE_DIRECTORIES ${headers})
    endif()
  endif()
endfunction()

# Redis's own Python package carries release 1.3.0 whole, and a package index is often in reach where GitHub is not.
function(oncejit_fetch_hiredis result)
  set(package ${ONCEJIT_DOWNLOAD_DIR}/hiredis-3.2.1.tar.gz)
  file(LOCK ${ONCEJIT_DOWNLOAD_DIR}/hiredis.lock GUARD FUNCTION)
  # The Python of an isolated build may have no pip, and then the system's is tried.
  foreach(pip IN ITEMS "${Python_EXECUTABLE};-m;pip" "python3;-m;pip" pip3)
    if(NOT EXISTS ${package})
      # Inside a build by pip, PYTHONPATH hides pip itself.
      execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${pip} download --quiet --no-deps
                              --no-binary hiredis --dest ${ONCEJIT_DOWNLOAD_DIR} hiredis==3.2.1 OUTPUT_QUIET ERROR_QUIET)
    endif()
  endforeach()
  # With no CMakeLists.txt in SOURCE_SUBDIR these only unpack.
  if(EXISTS ${package})
    FetchContent_Declare(hiredis URL ${package} SOURCE_SUBDIR none
                         URL_HASH SHA256=5a5f64479bf04dd829fe7029fad0ea043eac4023abc6e946668cbbec3493a78d)
    set(inside /vendor/hiredis)
  else()
    message(STATUS "Fetching hiredis v1.3.0. Without a network, install libhiredis-dev 1.0 or later, or set "
                   "ONCEJIT_HIREDIS_SOURCE_DIR.")
    FetchContent_Declare(hiredis URL https://github.com/redis/hiredis/archive/refs/tags/v1.3.0.tar.gz SOURCE_SUBDIR none)
  endif()
  FetchContent_MakeAvailable(hiredis)
  set(${result} ${hiredis_SOURCE_DIR}${inside} PARENT_SCOPE)
endfunction()

set(hiredis_source ${ONCEJIT_HIREDIS_SOURCE_DIR})
if(NOT hiredis_source)
  oncejit_find_hiredis()
endif()
if(NOT TARGET oncejit_hiredis)
  if(NOT hiredis_source)
    oncejit_fetch_hiredis(hiredis_source)
  endif()
  set(hiredis_files alloc.c async.c hiredis.c net.c read.c sds.c)
  list(TRANSFORM hiredis_files PREPEND ${hiredis_source}/)
  add_library(oncejit_hiredis STATIC EXCLUDE_FROM_ALL ${hiredis_files})
  target_include_directories(oncejit_hiredis SYSTEM INTERFACE ${hiredis_source})
  set_target_properties(oncejit_hiredis PROPERTIES C_VISIBILITY_PRESET hidden)
endif()
