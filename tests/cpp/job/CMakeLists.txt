fxfarm_tests(job fxfarm_actors)
