add_executable(bench_kernels kernels.cpp)
target_link_libraries(bench_kernels PRIVATE kernel_harness fmt::fmt)

add_executable(bench_peak peak.cpp)
target_compile_options(bench_peak PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(bench_peak PRIVATE Threads::Threads)
# ./dev run builds only the product, and bench/speed runs this.
add_dependencies(product bench_peak)
