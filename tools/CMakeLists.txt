file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(oncejit_cli ${sources})
oncejit_compile_by_folder(oncejit_cli main.cpp tune.cpp wording.cpp)
set_target_properties(oncejit_cli PROPERTIES OUTPUT_NAME oncejit)
# Not linked as fmt::fmt-header-only, which would have every file compile fmt's implementation.
target_include_directories(oncejit_cli SYSTEM PRIVATE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(oncejit_cli PRIVATE oncejit::oncejit CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimizing CLI11 triples this file's compile time, to speed up work that takes under a millisecond.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0
                                                COMPILE_DEFINITIONS ONCEJIT_VERSION="${PROJECT_VERSION}")
