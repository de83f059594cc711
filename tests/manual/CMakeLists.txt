# Builds the example of docs/testing.md as it stands, and with the page's own diff applied.
set(page ${PROJECT_SOURCE_DIR}/docs/testing.md)
set(folder ${PROJECT_BINARY_DIR}/manual)
configure_file(${page} ${folder}/testing.md COPYONLY)
configure_file(rope_step.cpp ${folder}/rope_step.cpp COPYONLY)

file(READ ${page} text)
file(READ rope_step.cpp source)
string(REGEX MATCH "```diff\n-([^\n]+)\n\\+([^\n]+)\n```" diff "${text}")
string(REPLACE "${CMAKE_MATCH_1}" "${CMAKE_MATCH_2}" source "${source}")
file(CONFIGURE OUTPUT ${folder}/rope_step_fixed.cpp CONTENT "@source@" @ONLY)

add_executable(rope_step rope_step.cpp)
add_executable(rope_step_fixed ${folder}/rope_step_fixed.cpp)
foreach(program rope_step rope_step_fixed)
  target_link_libraries(${program} PRIVATE oncejit::oncejit Catch2::Catch2WithMain)
  target_compile_options(${program} PRIVATE "SHELL:-include iostream") # for the reason given one folder up
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
  add_dependencies(oncejit_tests ${program})
endforeach()

add_dependencies(oncejit_tests example_scale)
