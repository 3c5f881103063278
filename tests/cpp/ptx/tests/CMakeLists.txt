fxfarm_tests(ptx ptx_emulator fmt::fmt Threads::Threads)
