gate_folder(USES core/base core/facts)
