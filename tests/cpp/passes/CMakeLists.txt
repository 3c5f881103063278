fxfarm_tests(passes fxfarm_passes)

# The example is built outside the tree by a test. This target gives clang-tidy its flags.
add_library(example_plugin OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/plugin/fast_gelu.cpp)
target_link_libraries(example_plugin PRIVATE fxfarm_passes)
