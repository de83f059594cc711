# Included after the dependencies, so that a fetched library keeps its own flags.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers)
if(ONCEJIT_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  add_compile_options(-Wno-restrict) # g++ 12 reports it falsely inside std::string (GCC bug 105329)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  add_compile_options(-Wno-c2y-extensions) # Catch2's macros use __COUNTER__
endif()

if(ONCEJIT_SANITIZE)
  add_compile_options(-fsanitize=${ONCEJIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${ONCEJIT_SANITIZE})
endif()
if(ONCEJIT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
