pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
fxfarm_folder(messages USES ir PRIVATE PkgConfig::ZMQ PkgConfig::SODIUM Threads::Threads)
target_compile_definitions(fxfarm_messages PRIVATE MSGPACK_NO_BOOST)
