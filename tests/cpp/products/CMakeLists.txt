fxfarm_tests(products kernel_harness)
