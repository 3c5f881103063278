pkg_check_modules(HOST_LIBRARIES REQUIRED IMPORTED_TARGET icu-uc libelf libsodium tomlplusplus)
fxfarm_folder(host USES ir PRIVATE PkgConfig::HOST_LIBRARIES)
