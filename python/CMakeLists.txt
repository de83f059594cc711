file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(oncejit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN oncejit ${sources})
target_include_directories(oncejit_python SYSTEM PRIVATE ${ONCEJIT_DLPACK_INCLUDE_DIR})
target_link_libraries(oncejit_python PRIVATE oncejit::oncejit)
set_source_files_properties(native/module.cpp PROPERTIES COMPILE_DEFINITIONS ONCEJIT_VERSION="${PROJECT_VERSION}")
add_dependencies(oncejit_python oncejit_cli)
get_target_property(nanobind_library oncejit_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)

# The build folder holds the package as a wheel does, with links for its sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/oncejit)
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ../../../oncejit ${package}/bin/oncejit SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/oncejit oncejit/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/oncejit/${module} ${package}/${module} SYMBOLIC)
endforeach()

include(GNUInstallDirs)
set_target_properties(oncejit_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                                INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
add_custom_command(TARGET oncejit_python POST_BUILD BYPRODUCTS ${package}/_native.pyi
  COMMAND Python::Interpreter ${NB_DIR}/stubgen.py --quiet --include-private --import ${CMAKE_CURRENT_BINARY_DIR}
          --module oncejit._native --output-file ${package}/_native.pyi)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS oncejit_python DESTINATION oncejit ${in_wheel})
install(FILES ${package}/_native.pyi DESTINATION oncejit ${in_wheel})
install(TARGETS oncejit DESTINATION oncejit/${CMAKE_INSTALL_LIBDIR} ${in_wheel})
install(TARGETS oncejit_cli DESTINATION oncejit/bin ${in_wheel})
