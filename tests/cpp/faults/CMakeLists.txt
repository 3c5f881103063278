# The Python tests load these into real workers, so they are built with the product.
foreach(plugin faults reading)
  add_library(${plugin} MODULE ${plugin}.cpp)
  target_include_directories(${plugin} PRIVATE $<TARGET_PROPERTY:fxfarm_passes,INCLUDE_DIRECTORIES>)
  target_compile_options(${plugin} PRIVATE -O0)
  set_target_properties(${plugin} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(product ${plugin})
endforeach()
