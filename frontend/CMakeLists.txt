fxfarm_folder(frontend USES ir)
