"""A kernel bound to data. Solvers see nothing else, and a Gram knows no labels."""
