include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The library hides its dependencies, so the exported target is the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/oncejit)
install(TARGETS oncejit EXPORT oncejit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/oncejit TYPE INCLUDE)
install(EXPORT oncejit NAMESPACE oncejit:: FILE oncejitConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(oncejitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/oncejitConfigVersion.cmake DESTINATION ${package_dir})

if(TARGET oncejit_cli)
  file(RELATIVE_PATH library_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(oncejit_cli PROPERTIES INSTALL_RPATH $ORIGIN/${library_dir})
  install(TARGETS oncejit_cli)
endif()
