"""The solver of the quadratic program behind every kernel SVM."""
