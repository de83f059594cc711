add_executable(oncejit_bench cold_start.cpp gpu.cpp hits.cpp main.cpp rope.cpp)
target_include_directories(oncejit_bench SYSTEM PRIVATE ${ONCEJIT_CUDA_INCLUDE_DIR})
target_link_libraries(oncejit_bench PRIVATE oncejit::oncejit benchmark::benchmark ${CMAKE_DL_LIBS})
set_target_properties(oncejit_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
