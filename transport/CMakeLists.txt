pkg_check_modules(TRANSPORT_LIBRARIES REQUIRED IMPORTED_TARGET libsodium libzmq tomlplusplus)
fxfarm_folder(transport USES host messages PRIVATE PkgConfig::TRANSPORT_LIBRARIES Threads::Threads)
