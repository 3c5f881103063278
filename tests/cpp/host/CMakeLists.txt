fxfarm_tests(host fxfarm_host)
