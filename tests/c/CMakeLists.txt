# Part of oncejit's own build, or a project in C alone against the installed package.
cmake_minimum_required(VERSION 3.22...3.31)
if(NOT TARGET oncejit::oncejit)
  project(c_tests C)
  find_package(oncejit 0.1 REQUIRED)
  find_package(Threads REQUIRED)
endif()

add_executable(oncejit_c_tests arrays.c check.c engine_test.c hit_test.c main.c operations_test.c refusals_test.c
                               serving_test.c)
set_target_properties(oncejit_c_tests PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_compile_definitions(oncejit_c_tests PRIVATE _XOPEN_SOURCE=700)
if(ONCEJIT_SANITIZE)
  target_compile_definitions(oncejit_c_tests PRIVATE SANITIZED)
endif()
target_link_libraries(oncejit_c_tests PRIVATE oncejit::oncejit Threads::Threads m)

add_test(NAME "a C program drives the engine" COMMAND oncejit_c_tests engine)
add_test(NAME "a C program's mistakes get a status and a message" COMMAND oncejit_c_tests refusals)
add_test(NAME "a C program gets the right result of each operation, and its hits allocate nothing"
         COMMAND oncejit_c_tests operations)
