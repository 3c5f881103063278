find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

fxfarm_folder(kernels USES ir PRIVATE lldELF lldCommon LLVM fmt::fmt)
target_include_directories(fxfarm_kernels SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})
