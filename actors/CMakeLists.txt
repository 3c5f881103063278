# Debian's CAF has neither a CMake nor a pkg-config file.
find_library(CAF_CORE caf_core REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
fxfarm_folder(actors USES ir frontend passes kernels messages host transport cache
              PUBLIC ${CAF_CORE} PkgConfig::PROMETHEUS Threads::Threads)
