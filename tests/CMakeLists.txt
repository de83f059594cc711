find_package(Catch2 3.4 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(oncejit_tests ${sources})
target_include_directories(oncejit_tests PRIVATE .)
target_link_libraries(oncejit_tests PRIVATE oncejit_objects Catch2::Catch2WithMain)
set_target_properties(oncejit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
