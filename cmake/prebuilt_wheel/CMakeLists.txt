# Stands in for the project when `./dev wheel` packs what the folder BUILT already holds.
cmake_minimum_required(VERSION 3.22...3.31)
project(oncejit_wheel NONE)
install(CODE "execute_process(COMMAND [[${CMAKE_COMMAND}]] --install [[${BUILT}]] --component python
                              --prefix \"\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)" COMPONENT python)
