fxfarm_folder(frontend USES ir)
# Rules spend their time in ir/, so more optimisation gains nothing, and takes half as long again to compile.
target_compile_options(fxfarm_frontend PRIVATE -O1)
