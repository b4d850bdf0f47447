gate_folder(USES core/base)
