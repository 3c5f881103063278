fxfarm_folder(ir PUBLIC fmt::fmt)
