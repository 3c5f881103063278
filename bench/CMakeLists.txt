add_executable(bench_kernels kernels.cpp)
target_link_libraries(bench_kernels PRIVATE kernel_harness fmt::fmt)

# It runs on PyTorch's threads, which are those of GCC's OpenMP.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_library(bench_peak MODULE peak.cpp)
  set_target_properties(bench_peak PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  target_compile_options(bench_peak PRIVATE -march=native -ffp-contract=fast -fopenmp)
  target_link_options(bench_peak PRIVATE -fopenmp)
  # ./dev run builds only the product, and bench/speed loads this.
  add_dependencies(product bench_peak)
endif()
