pkg_check_modules(CACHE_LIBRARIES REQUIRED IMPORTED_TARGET hiredis openssl>=3 libsodium libzstd)
fxfarm_folder(cache USES ir host messages PRIVATE PkgConfig::CACHE_LIBRARIES Threads::Threads)
