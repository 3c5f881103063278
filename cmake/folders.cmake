# fxfarm_folder(NAME [USES folder...] [PUBLIC library...] [PRIVATE library...])
#
# Makes the library fxfarm_NAME from every source below the current directory but main.cpp. Its include path holds
# links to its own folder and to those that it uses, so an include from any other folder does not compile.
function(fxfarm_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  if(NOT sources)
    set(sources ${PROJECT_BINARY_DIR}/empty.cpp)
    file(CONFIGURE OUTPUT ${sources} CONTENT "")
  endif()
  add_library(fxfarm_${name} STATIC ${sources})

  set(visible ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${visible})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${visible}/${name} SYMBOLIC)
  target_include_directories(fxfarm_${name} PUBLIC ${visible})

  list(TRANSFORM arg_USES PREPEND fxfarm_)
  target_link_libraries(fxfarm_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})

  # These pass messages and print text, so -O2 would cost the build more than it gives a compile.
  if(name MATCHES "^(actors|cli)$")
    target_compile_options(fxfarm_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()

  # Parsing these takes a second for each file. The runtime goes without, since PyTorch brings another version of fmt.
  # The cache has its own, since hiredis changes a macro that the headers read.
  if(name MATCHES "^(ir|cache)$")
    target_precompile_headers(fxfarm_${name} PRIVATE
        <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <ranges> <set>
        <span> <string> <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
  elseif(NOT name STREQUAL runtime)
    target_precompile_headers(fxfarm_${name} REUSE_FROM fxfarm_ir)
  endif()
endfunction()
