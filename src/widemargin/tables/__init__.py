"""Reading files: tables and LIBSVM text.

A `source.Source` is a file with its reading options. `libsvm_text` reads one as sparse rows, and `opening` as a
`table.Table`, whose cells `cells` and `numerals` interpret. Only tables need pyarrow, which is slow to import.
"""
