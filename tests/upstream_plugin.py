"""A pytest plugin that puts our classes into ``sklearn.svm`` before scikit-learn's tests import them."""

import sklearn.svm

import widemargin

for name in set(sklearn.svm.__all__) & set(widemargin.__all__):
    setattr(sklearn.svm, name, getattr(widemargin, name))
