function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/installed)
run(${CMAKE_CPACK_COMMAND} --config ${BUILD}/CPackConfig.cmake -B ${SCRATCH}/packed)
file(GLOB archive ${SCRATCH}/packed/*.tar.gz)
file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${SCRATCH}/unpacked)
file(GLOB top ${SCRATCH}/unpacked/*)
run(diff --recursive ${SCRATCH}/installed ${top})
# A package must not depend on where it was installed.
file(RENAME ${top} ${SCRATCH}/moved)
file(REMOVE_RECURSE ${SCRATCH}/installed ${SCRATCH}/packed)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${SCRATCH}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${SCRATCH}/moved)
run(${CMAKE_COMMAND} --build ${SCRATCH}/build)
run(${SCRATCH}/build/consumer)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/../c -B ${SCRATCH}/c -G ${GENERATOR}
    -DCMAKE_C_COMPILER=${C_COMPILER} -DCMAKE_C_FLAGS=-I${DLPACK} -DCMAKE_PREFIX_PATH=${SCRATCH}/moved)
run(${CMAKE_COMMAND} --build ${SCRATCH}/c)
run(${SCRATCH}/c/oncejit_c_tests engine)

# The manual's C program, built as its page says.
find_program(pkg_config NAMES pkg-config pkgconf REQUIRED)
file(READ ${CMAKE_CURRENT_LIST_DIR}/../../docs/c.md page)
string(REGEX MATCH "```c\n([^`]+)```" block "${page}")
file(WRITE ${SCRATCH}/manual.c "${CMAKE_MATCH_1}")
file(GLOB_RECURSE description ${SCRATCH}/moved/oncejit.pc)
cmake_path(GET description PARENT_PATH folder)
set(ENV{PKG_CONFIG_PATH} ${folder})
execute_process(COMMAND ${pkg_config} --cflags --libs oncejit OUTPUT_VARIABLE flags COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(flags UNIX_COMMAND "${flags}")
run(${C_COMPILER} ${SCRATCH}/manual.c -I${DLPACK} ${flags} -o ${SCRATCH}/manual)
execute_process(COMMAND ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${folder}/.. ONCEJIT_EMULATE=32
                        ONCEJIT_CACHE_DIR=${SCRATCH}/cache ${SCRATCH}/manual
                OUTPUT_VARIABLE printed COMMAND_ERROR_IS_FATAL ANY)
if(NOT printed STREQUAL "2 4 6\n")
  message(FATAL_ERROR "The program of docs/c.md printed: ${printed}")
endif()

if(EXISTS ${BUILD}/oncejit)
  run(${SCRATCH}/moved/bin/oncejit --help)
endif()
