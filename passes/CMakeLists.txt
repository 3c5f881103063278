fxfarm_folder(passes USES ir kernels PRIVATE ${CMAKE_DL_LIBS})

# The headers that plug-ins build against. They fix the layout of all that a plug-in touches, so a worker loads only
# plug-ins that carry the same digest of them.
set(plugin_headers
    ir/arg.hpp ir/call_state.hpp ir/convention.hpp ir/device.hpp ir/dtype.hpp ir/error.hpp ir/expr.hpp ir/graph.hpp
    ir/ops.hpp ir/options.hpp ir/prim.hpp ir/program.hpp ir/reflect.hpp ir/stage.hpp ir/target.hpp ir/text.hpp ir/type.hpp
    passes/plugin_entry.hpp passes/registry.hpp passes/rewriter.hpp)
set(digest "")
foreach(header ${plugin_headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(SHA256 ${PROJECT_SOURCE_DIR}/${header} hash)
  string(SHA256 digest "${digest}${hash}")
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/${header} DESTINATION ${FXFARM_INSTALL_ROOT}include/fxfarm/${folder}
          COMPONENT headers)
endforeach()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/passes/headers_digest.hpp
     CONTENT "#pragma once\n#define FXFARM_HEADERS_DIGEST \"${digest}\"\n")
target_include_directories(fxfarm_passes PUBLIC ${generated})
install(FILES ${generated}/passes/headers_digest.hpp DESTINATION ${FXFARM_INSTALL_ROOT}include/fxfarm/passes
        COMPONENT headers)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/fxfarm-config.cmake DESTINATION ${FXFARM_INSTALL_ROOT}lib/cmake/fxfarm
        COMPONENT headers)
