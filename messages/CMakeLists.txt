fxfarm_folder(messages USES ir)
