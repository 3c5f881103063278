fxfarm_folder(cli USES actors)
