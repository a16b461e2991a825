"""From a table's columns to features, and the models that remember how."""
