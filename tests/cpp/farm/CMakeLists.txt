fxfarm_tests(farm fxfarm_actors)
