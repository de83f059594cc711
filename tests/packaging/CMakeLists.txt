add_test(NAME "a program builds against the installed package and runs"
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/installed.cmake)
add_test(NAME "the library exports only its own names and needs only the C and C++ run-time libraries"
         COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:oncejit> -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/self_contained.cmake)
