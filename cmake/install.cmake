include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The library hides its dependencies, so the exported target is the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/oncejit)
install(TARGETS oncejit EXPORT oncejit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/oncejit TYPE INCLUDE)
install(EXPORT oncejit NAMESPACE oncejit:: FILE oncejitConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(oncejitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/oncejitConfigVersion.cmake DESTINATION ${package_dir})

# For cgo, Cargo and Zig. Its paths count from its own place, so the installed folder can be moved.
file(RELATIVE_PATH include_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/oncejit.pc.in oncejit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/oncejit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET oncejit_cli)
  file(RELATIVE_PATH library_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  # One path for both places. CMake would pad a build's own with empty entries, which mean the working folder.
  set_target_properties(oncejit_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;$ORIGIN/${library_dir}")
  install(TARGETS oncejit_cli)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME oncejit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
