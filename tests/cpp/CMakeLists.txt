find_package(Catch2 2 REQUIRED)

# Tests are built without optimisation: they spend their time in the libraries, and compile three times as fast.
add_library(test_main STATIC main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2)
target_compile_options(test_main PUBLIC -O0)
target_compile_definitions(test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)

# fxfarm_tests(NAME library...): the program test_NAME, from every source in the current directory.
function(fxfarm_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE test_main ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH directory)
  add_subdirectory(${directory})
endforeach()
