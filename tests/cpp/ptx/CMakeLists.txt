# Runs PTX on the CPU. Unlike the tests, it is optimised: whole models run through it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ptx_emulator STATIC ${sources})
set_target_properties(ptx_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(ptx_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests/cpp)
target_compile_options(ptx_emulator PRIVATE -O2 -ffp-contract=off -fno-math-errno)
target_link_libraries(ptx_emulator PRIVATE fmt::fmt)

add_subdirectory(tests)
