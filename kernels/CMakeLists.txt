find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

fxfarm_folder(kernels USES ir PRIVATE lldELF lldCommon LLVM fmt::fmt)
target_include_directories(fxfarm_kernels SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})

# The routines of products are compiled now, so that no compile of a model waits for them. Their generator takes the
# library as a file, since the library's target brings the generator's own result with it.
add_executable(build_routines cpu/main.cpp)
target_link_libraries(build_routines PRIVATE $<TARGET_FILE:fxfarm_kernels> fxfarm_ir lldELF lldCommon LLVM)
add_dependencies(build_routines fxfarm_kernels)
add_custom_command(OUTPUT built_routines.cpp COMMAND build_routines built_routines.cpp DEPENDS build_routines)
add_library(fxfarm_routines STATIC built_routines.cpp)
target_link_libraries(fxfarm_routines PRIVATE fxfarm_ir)
foreach(target build_routines fxfarm_routines)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include/kernels)
endforeach()
target_link_libraries(fxfarm_kernels INTERFACE fxfarm_routines)
