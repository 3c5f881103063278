fxfarm_folder(actors USES ir frontend passes kernels messages cache)
