"""Reading files: tables and LIBSVM text."""
