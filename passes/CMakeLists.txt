fxfarm_folder(passes USES ir PRIVATE ${CMAKE_DL_LIBS})
