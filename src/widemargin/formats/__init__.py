"""Models as files: our own format, and those of LIBSVM and ONNX."""
