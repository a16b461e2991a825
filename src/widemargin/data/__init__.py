"""Data files as people have them, and the models that remember how to read them."""
