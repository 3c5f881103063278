fxfarm_tests(cache fxfarm_cache)
