fxfarm_folder(kernels USES ir)
