if(NOT TARGET oncejit_hiprtc)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/jit/compilers/worker worker)
endif()
add_dependencies(oncejit_tests oncejit_hiprtc)
