add_test(NAME "programs in C++ and C build against the installed or packed library and run"
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -DC_COMPILER=${CMAKE_C_COMPILER} -DGENERATOR=${CMAKE_GENERATOR}
                 -DDLPACK=${dlpack_include_dir}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/installed.cmake)
add_test(NAME "the library exports only its own names and needs only the C and C++ run-time libraries"
         COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:oncejit> -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP}
                 -DC_HEADER=${PROJECT_SOURCE_DIR}/include/oncejit/oncejit.h
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/self_contained.cmake)
