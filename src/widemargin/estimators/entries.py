"""The docstring entries that estimators share. A line ``{name, name}`` in a class's docstring stands for them."""

from widemargin.runtime.documentation import Entries

_UNUSED = "Accepted for scikit-learn's sake. It has no effect."

SHARED: Entries = {
    # Parameters
    "C": ("float", "The cost of each unit of loss, against half the squared norm of the weights."),
    "kernel": (
        "str, Kernel or callable",
        '"linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "cosine" or "precomputed"; a kernel from '
        "`widemargin.kernels`; or a function that returns the values between two sets of rows.",
    ),
    "degree": ("int", 'The power of the "poly" kernel.'),
    "gamma": (
        '"scale", "auto" or float',
        'The rate of a named kernel. "scale" is ``1 / (n_features * X.var())``, and "auto" is ``1 / n_features``.',
    ),
    "coef0": ("float", 'The constant term of the "poly" and "sigmoid" kernels.'),
    "epsilon": ("float", "The tube's half-width, in the target's units."),
    "class_weight": (
        'dict or "balanced"',
        'Multiplies the loss of each class\'s rows. "balanced" gives every class the same total weight.',
    ),
    "fit_intercept": ("bool", "Whether to fit an intercept, which is not penalised."),
    "n_centers": ("int", "If given, approximate the kernel by the Nystrom method on this many rows."),
    "random_state": ("int or RandomState", "Draws the centres for ``n_centers``."),
    "max_iter": ("int", "The most solver steps, or -1 for no limit."),
    "max_time": ("float", "The most seconds to spend. The model is then the best so far, or that of a sample."),
    "n_jobs": ("int", "The most threads to use; by default all cores. It does not change the result."),
    "verbose": ("bool", "Whether to show the progress bar at once, even if standard error is not a terminal."),
    "warm_start": ("bool", "Whether to start from the last fit, if its support vectors are still in place in ``X``."),
    "device": ('"cpu", "cuda" or "cuda:N"', "Where to compute kernel values. By default, wherever ``X`` is."),
    # Attributes
    "classes_": ("ndarray of shape (n_classes,)", "The labels, sorted."),
    "class_weight_": ("ndarray of shape (n_classes,)", "The factor of each class, from ``class_weight``."),
    "n_features_in_": ("int", "The number of features in training."),
    "feature_names_in_": ("ndarray of shape (n_features_in_,)", "Their names, if they had any."),
    "fit_report_": ("FitReport", "The certificate, how the fit ended, what it cost and which route it took."),
    "n_iter_": ("int", "The solver's steps."),
    "kernel_": ('Kernel, callable or "precomputed"', "The kernel, with ``gamma`` worked out."),
    "support_": ("ndarray of shape (n_support,)", "The numbers of the training rows that the model keeps."),
    "support_vectors_": (
        "ndarray or sparse matrix of shape (n_support, n_features)",
        "Those rows, in float64 even if the model holds them in float32.",
    ),
    "dual_coef_": ("ndarray of shape (n_scores, n_support)", "The weight of each of those rows in each score."),
    "intercept_": ("ndarray of shape (n_scores,)", "The constant term of each score."),
    "coef_": ("ndarray of shape (n_scores, n_features)", "Only for the linear kernel: the weights of the features."),
    "shape_fit_": ("tuple of int", "The shape of the training data."),
    "planes_": (
        "ndarray of shape (n_scores, n_features)",
        "Only for the linear kernel, where ``dual_coef_`` cannot give ``coef_`` exactly: that, as it was solved for.",
    ),
    "shift_": (
        "ndarray of shape (n_features,)",
        "Only for the linear kernel on features far from zero: what was subtracted while solving.",
    ),
    "is_approximate_": ("bool", "Whether ``n_centers`` took effect."),
}

SVM: Entries = {
    **SHARED,
    "tol": ("float", "The largest KKT violation, in float64, that counts as converged."),
    "shrinking": ("bool", "Whether to set aside rows that look settled. They are checked again before the fit ends."),
    "cache_size": ("float", "The budget for stored kernel values, in MiB."),
    "nu": ("float", "At most this share of the weight has any slack, and at least this share is support vectors."),
    "n_support_": ("ndarray of shape (1,)", "The number of support vectors."),
    "free_support_": ("ndarray", "The rows of ``support_`` that are below their bound."),
    "bounded_support_": ("ndarray", "Those that reach it, in any pair if there are many classes."),
    "fit_status_": ("int", "0 if the fit converged, and otherwise 1."),
}

SVM_CLASSIFIER: Entries = {
    **SVM,
    "probability": (
        "bool",
        "Whether to fit probabilities. `predict` then returns the class whose probability, times its class weight, is "
        "largest.",
    ),
    "max_iter": ("int", "The most solver steps for each pair of classes, or -1 for no limit."),
    "decision_function_shape": ('"ovr" or "ovo"', "Whether to give a score for each class, or for each pair of them."),
    "break_ties": ("bool", "Whether scores settle a tied vote. Otherwise the first class wins it."),
    "random_state": ("int or RandomState", "Draws the folds for ``probability=True``. Nothing else is random."),
    "dual_coef_": (
        "ndarray or sparse matrix of shape (n_classes - 1, n_support)",
        "Each support vector's weight against each other class, laid out as in scikit-learn.",
    ),
    "n_support_": ("ndarray of shape (n_classes,)", "The number of support vectors of each class."),
    "n_iter_": ("ndarray of shape (n_pairs,)", "The solver's steps for each pair of classes."),
    "margin_": ("float, or ndarray of shape (n_pairs,)", "The margin's full width in feature space, ``2 / |w|``."),
    "present_classes_": ("ndarray of bool", "The classes that had any weight. The others are never predicted."),
    "probA_": ("ndarray of shape (n_pairs,)", "The slopes of Platt's sigmoids, or empty without probabilities."),
    "probB_": ("ndarray of shape (n_pairs,)", "Their offsets."),
}

LINEAR: Entries = {
    **SHARED,
    "tol": ("float", "The largest duality gap, as a share of the objective, that counts as converged."),
    "max_iter": ("int", "The most rounds, or -1 for no limit. A fit takes a few dozen."),
    "warm_start": ("bool", "Whether to start from the last fit."),
    "dual": ('bool or "auto"', _UNUSED),
    "intercept_scaling": ("float", _UNUSED),
    "random_state": ("int or RandomState", _UNUSED),
    "solver": ("str", _UNUSED),
    "coef_": ("ndarray of shape (n_scores, n_features)", "The weights. Two classes have one score."),
    "n_iter_": ("int", "The rounds of the slowest problem."),
}

RIDGE: Entries = {
    **SHARED,
    "kernel": (
        "str, Kernel or callable",
        "As in `SVC`, or any name that scikit-learn's ``pairwise_kernels`` knows. A function may take two sets of rows "
        "or, much more slowly, two single rows.",
    ),
    "gamma": ('float, "scale" or "auto"', "The rate of a named kernel. None means ``1 / n_features``."),
    "kernel_params": ("dict", "Keyword arguments for a kernel that is a function."),
    "tol": ("float", "The largest residual of the linear system, relative to the targets, that counts as converged."),
    "dual_coef_": ("ndarray of shape (n_rows,) or (n_rows, n_targets)", "The weight of each row of ``X_fit_``."),
    "X_fit_": ("ndarray or sparse matrix of shape (n_rows, n_features)", "The training rows, or the centres."),
    "support_vectors_": ("ndarray or sparse matrix", "Another name for ``X_fit_``."),
}
