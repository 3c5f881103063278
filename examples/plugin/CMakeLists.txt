# cmake -S examples/plugin -B /tmp/plugin -DCMAKE_PREFIX_PATH=WHERE_FXFARM_IS_INSTALLED && cmake --build /tmp/plugin
cmake_minimum_required(VERSION 3.25)
project(fast_gelu LANGUAGES CXX)

find_package(fxfarm REQUIRED)
add_library(fast_gelu MODULE fast_gelu.cpp)
target_link_libraries(fast_gelu PRIVATE fxfarm::plugin)
