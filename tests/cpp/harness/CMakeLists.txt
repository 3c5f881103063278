# What tests and benchmarks of generated code share. Unlike the tests, it is optimised.
find_program(LLVM_MC NAMES llvm-mc-19 llvm-mc REQUIRED)
find_program(LD_LLD NAMES ld.lld-19 ld.lld REQUIRED)
set(driver ${CMAKE_CURRENT_BINARY_DIR}/aarch64_driver)
add_custom_command(
  OUTPUT ${driver}
  COMMAND ${LLVM_MC} -triple=aarch64-linux-gnu -filetype=obj ${CMAKE_CURRENT_SOURCE_DIR}/aarch64_driver.s -o ${driver}.o
  COMMAND ${LD_LLD} -static ${driver}.o -o ${driver}
  DEPENDS aarch64_driver.s)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kernel_harness STATIC ${sources} ${driver})
target_include_directories(kernel_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests/cpp)
target_link_libraries(kernel_harness PUBLIC fxfarm_kernels ptx_emulator Threads::Threads ${CMAKE_DL_LIBS})
# Relative to the test programs, so that objects are the same in every checkout.
cmake_path(RELATIVE_PATH driver BASE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_definitions(kernel_harness PRIVATE AARCH64_DRIVER="${driver}")
