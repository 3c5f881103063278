# A stand-in for NVIDIA's driver and runtime. tests/support/gpu preloads it into PyTorch.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_stand_in SHARED ${sources})
target_link_libraries(cuda_stand_in PRIVATE ptx_emulator Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
# A preloaded library's symbols win over all others, so it exports the APIs alone.
target_link_options(cuda_stand_in PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
