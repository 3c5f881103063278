pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
fxfarm_folder(messages USES ir PRIVATE PkgConfig::ZMQ Threads::Threads)
target_compile_definitions(fxfarm_messages PRIVATE MSGPACK_NO_BOOST)
