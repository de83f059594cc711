file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernel_sources/*)

add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/kernel_sources -DOUTPUT=embedded.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_sources} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

# The tests link these objects, to reach what the shared library hides.
add_library(oncejit_objects OBJECT ${sources} embedded.cpp)
oncejit_compile_by_folder(oncejit_objects stderr_log.cpp text.cpp) # these two compile fmt itself
target_include_directories(oncejit_objects PUBLIC ${PROJECT_SOURCE_DIR}/include . ${PROJECT_SOURCE_DIR}/kernel_sources)
target_include_directories(oncejit_objects SYSTEM PUBLIC ${ONCEJIT_CUDA_INCLUDE_DIR} ${ONCEJIT_SODIUM_INCLUDE_DIR}
  ${ONCEJIT_OPENSSL_INCLUDE_DIR}
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(oncejit_objects PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_COMPILE_DEFINITIONS>
  ONCEJIT_LIBRARY_ARCHITECTURE="${CMAKE_LIBRARY_ARCHITECTURE}"
  ONCEJIT_CUDA_PREFIX="${ONCEJIT_CUDA_PREFIX}"
  ONCEJIT_ROCM_PREFIX="${ONCEJIT_ROCM_PREFIX}")
target_link_libraries(oncejit_objects PUBLIC
  nlohmann_json::nlohmann_json Boost::context oncejit_hiredis ${ONCEJIT_SODIUM_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})

add_library(oncejit SHARED)
add_library(oncejit::oncejit ALIAS oncejit)
target_link_libraries(oncejit PRIVATE oncejit_objects)
target_include_directories(oncejit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(oncejit PUBLIC cxx_std_20)
# nodelete: fork handlers and thread-local destructors point into the library for the life of the process.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(oncejit PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:--as-needed LINKER:-z,nodelete)
set_target_properties(oncejit PROPERTIES LINK_DEPENDS ${exports})

add_subdirectory(jit/compilers/worker)
