fxfarm_tests(fuzz fxfarm_cache)

# Only the preset "asan" links it with libFuzzer. Every build compiles it, so that it cannot rot.
add_library(fuzzer_entry OBJECT ../fuzzer.cpp)
target_include_directories(fuzzer_entry PUBLIC ..)
target_link_libraries(fuzzer_entry PUBLIC fxfarm_cache)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzzer targets.cpp)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry -fsanitize=fuzzer)
endif()
