pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)
fxfarm_folder(cli USES actors PRIVATE PkgConfig::HTTPLIB PkgConfig::SODIUM PkgConfig::TOML)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS FXFARM_VERSION="${PROJECT_VERSION}")

add_executable(fxfarm main.cpp)
# Graphs are many small blocks, and the C library's allocator takes a quarter of a large compile. Sanitizers bring theirs.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  find_library(MIMALLOC mimalloc REQUIRED)
  target_link_libraries(fxfarm PRIVATE ${MIMALLOC})
  target_compile_definitions(fxfarm PRIVATE FXFARM_MIMALLOC)
endif()
# Plug-ins call into ir and passes, so the program holds and exports all of both.
target_link_libraries(fxfarm PRIVATE fxfarm_cli)
set_target_properties(fxfarm PROPERTIES ENABLE_EXPORTS ON LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,fxfarm_ir,fxfarm_passes")
# The build id decides which workers, embedded farms and cache entries belong together.
target_link_options(fxfarm PRIVATE LINKER:--build-id=sha1)
add_dependencies(product fxfarm)

if(NOT SKBUILD)
  install(TARGETS fxfarm)
endif()
