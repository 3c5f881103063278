fxfarm_folder(cache USES ir messages)
