fxfarm_folder(runtime USES ir messages)
