"""Fitted models as plain data: their prediction and their certificates."""
