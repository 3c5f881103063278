fxfarm_tests(ir fxfarm_ir)
