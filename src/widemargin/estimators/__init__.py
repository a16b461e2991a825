"""The scikit-learn classes: parameters, validation and the layout of fitted attributes."""
