# find_package(fxfarm) gives fxfarm::plugin, to link a MODULE library with. It links no code: a plug-in uses that of
# the worker which loads it.
if(NOT TARGET fxfarm::plugin)
  get_filename_component(fxfarm_INCLUDE_DIR ${CMAKE_CURRENT_LIST_DIR}/../../../include/fxfarm ABSOLUTE)
  add_library(fxfarm::plugin INTERFACE IMPORTED)
  set_target_properties(fxfarm::plugin PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${fxfarm_INCLUDE_DIR}"
                                                  INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()
