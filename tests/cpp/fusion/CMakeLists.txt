fxfarm_tests(fusion fxfarm_kernels)
