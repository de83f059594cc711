execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[0-9a-f]+ . ([a-z ]+ for )?oncejit::[^\n]*\n" "" foreign "${symbols}")
if(NOT symbols OR foreign)
  message(FATAL_ERROR "${LIBRARY} must export oncejit's names and no others:\n${foreign}")
endif()

execute_process(COMMAND ${OBJDUMP} --private-headers ${LIBRARY} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED +[^\n]+" needed "${headers}")
list(FILTER needed EXCLUDE REGEX " (libc|libm|libdl|libpthread|libstdc\\+\\+|libgcc_s|ld-linux[^.]*)\\.so")
if(needed)
  message(FATAL_ERROR "${LIBRARY} needs more than the run-time libraries: ${needed}")
endif()
