fxfarm_tests(codegen kernel_harness)
