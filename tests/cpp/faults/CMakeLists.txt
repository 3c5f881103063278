# The Python tests load it into real workers, so it is built with the product.
add_library(faults MODULE faults.cpp)
target_include_directories(faults PRIVATE $<TARGET_PROPERTY:fxfarm_passes,INCLUDE_DIRECTORIES>)
target_compile_options(faults PRIVATE -O0)
set_target_properties(faults PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(product faults)
