# The library runs this program from its own folder, so the two are built and installed together.
add_executable(oncejit_hiprtc main.cc)
set_target_properties(oncejit_hiprtc PROPERTIES OUTPUT_NAME oncejit-hiprtc)
target_link_libraries(oncejit_hiprtc PRIVATE oncejit_objects)
target_link_options(oncejit_hiprtc PRIVATE LINKER:--as-needed)
add_dependencies(oncejit oncejit_hiprtc)

include(GNUInstallDirs)
install(TARGETS oncejit_hiprtc DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS oncejit_hiprtc DESTINATION oncejit/${CMAKE_INSTALL_LIBDIR} COMPONENT python EXCLUDE_FROM_ALL)
