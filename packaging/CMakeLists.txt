# Puts the program and the extension into the Python package: a wheel's, or else the one in this checkout.

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.metadata as m; print(m.version('torch').partition('+')[0])"
  OUTPUT_VARIABLE torch_version COMMAND_ERROR_IS_FATAL ANY)

if(NOT SKBUILD)
  file(CONFIGURE OUTPUT ${PROJECT_SOURCE_DIR}/python/fxfarm/bin/torch-version CONTENT "${torch_version}")
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fxfarm ${PROJECT_SOURCE_DIR}/python/fxfarm/bin/fxfarm SYMBOLIC)
  set_target_properties(fxfarm_extension PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/fxfarm)
  return()
endif()

file(CONFIGURE OUTPUT torch-version CONTENT "${torch_version}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch-version DESTINATION fxfarm/bin)
install(FILES _fxfarm_autoload.py _fxfarm_command.py DESTINATION .)

# The wheel carries LLVM, CAF and the other shared libraries. Unlike RUNPATH, RPATH also serves their own dependencies.
foreach(target fxfarm fxfarm_extension)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(fxfarm PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(fxfarm_extension PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")
install(TARGETS fxfarm RUNTIME DESTINATION fxfarm/bin)
install(TARGETS fxfarm_extension LIBRARY DESTINATION fxfarm)
install(CODE "
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:fxfarm> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES [[^(ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so)]])
  foreach(library \${libraries})
    # A wheel holds no links, so each library is stored once, under the name that it is loaded by.
    cmake_path(GET library FILENAME name)
    file(REAL_PATH \${library} contents)
    file(INSTALL \${contents} DESTINATION \${CMAKE_INSTALL_PREFIX}/fxfarm/lib RENAME \${name} TYPE FILE)
  endforeach()")
