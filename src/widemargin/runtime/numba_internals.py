def jit_options() -> dict[str, object]:
    return {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
