fxfarm_tests(formats fxfarm_host fxfarm_messages)
target_compile_definitions(test_formats PRIVATE CHECKOUT="${PROJECT_SOURCE_DIR}")
