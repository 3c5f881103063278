cmake_minimum_required(VERSION 3.25)
project(fxfarm VERSION 0.1.0 LANGUAGES C CXX)

option(FXFARM_PYTHON "Build the Python extension, which needs PyTorch" OFF)
option(FXFARM_TESTS "Build the C++ tests and benchmarks" OFF)
option(FXFARM_WERROR "Treat warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/folders.cmake)

# What users run: the program and the extension add themselves.
add_custom_target(product)

foreach(folder ir frontend kernels passes messages host transport cache actors cli)
  add_subdirectory(${folder})
endforeach()
if(FXFARM_PYTHON)
  add_subdirectory(runtime)
  add_subdirectory(packaging)
endif()
if(FXFARM_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(bench)
endif()
