fxfarm_tests(fusion fxfarm_passes)
