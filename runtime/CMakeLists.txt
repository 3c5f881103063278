find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# Where a Python package lies, without importing it. PyTorch's own CMake files would ask for a CUDA toolkit.
function(fxfarm_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no package '${name}', which the Python extension needs")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()
fxfarm_find_python_package(torch torch_folder)
fxfarm_find_python_package(pybind11 pybind11_folder)

# conda-forge keeps the headers and most libraries in the environment's prefix, four levels up.
cmake_path(SET torch_prefix NORMALIZE ${torch_folder}/../../../..)
find_path(torch_include ATen/ATen.h PATHS ${torch_folder}/include ${torch_prefix}/include NO_DEFAULT_PATH NO_CACHE REQUIRED)
foreach(name c10 torch_cpu torch_python)
  find_library(${name}_library ${name} PATHS ${torch_folder}/lib ${torch_prefix}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  list(APPEND torch_libraries ${${name}_library})
endforeach()

fxfarm_folder(runtime USES ir messages host transport PUBLIC Python::Module PRIVATE ${torch_libraries} ${CMAKE_DL_LIBS})
target_include_directories(fxfarm_runtime SYSTEM PUBLIC ${pybind11_folder}/include)

# Only these files see PyTorch's headers, among which is another version of fmt.
file(GLOB torch_sources CONFIGURE_DEPENDS aten/*.cpp cpu/kernels.cpp cuda/device.cpp executor/*.cpp
     python/executable.cpp python/snapshot.cpp)
set_source_files_properties(${torch_sources} PROPERTIES COMPILE_OPTIONS "-isystem;${torch_include}")

Python_add_library(fxfarm_extension MODULE WITH_SOABI python/main.cpp)
target_link_libraries(fxfarm_extension PRIVATE fxfarm_runtime)
# The build id ties a function that was saved ahead of time to the runtime that it was made for.
target_link_options(fxfarm_extension PRIVATE LINKER:--exclude-libs,ALL LINKER:--build-id=sha1)
set_target_properties(fxfarm_runtime fxfarm_extension PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_target_properties(fxfarm_extension PROPERTIES OUTPUT_NAME _runtime)
add_dependencies(product fxfarm_extension)
