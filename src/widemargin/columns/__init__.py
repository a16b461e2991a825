"""From a table's columns to features, and the models that remember how.

In training, `training_set` reads a file, `inference` decides on its `schema`, and `preprocessing` makes features.
A `model.DataModel` keeps all of these beside the fitted estimator, and applies them to other files.
"""
