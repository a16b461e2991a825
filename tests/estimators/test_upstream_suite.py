"""Runs the SVM tests that scikit-learn installs, with our classes in place of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

# Each difference is on the migration page.
CHOSEN_DIFFERENCES = {
    "they reach for a private name": [
        "test_tweak_params",
        "test_gamma_scale",
        "test_svc_raises_error_internal_representation",
    ],
    "a negative weight is an error": [
        "test_negative_sample_weights_mask_all_samples",
        "test_negative_weights_svc_leave_just_one_label",
        "test_negative_weights_svc_leave_two_labels",
        "test_negative_weight_equal_coeffs",
    ],
    "a function is asked for blocks, whose shape is checked": ["test_custom_kernel_not_array_input", "test_svr_errors"],
    "a model of dense rows takes sparse ones": ["test_bad_input"],
    "a pair's score of exactly 0 counts the same way everywhere": ["test_svc_ovr_tie_breaking"],
    "there is no LIBLINEAR, so dual and intercept_scaling have no effect": [
        "test_linearsvc_parameters",
        "test_dense_liblinear_intercept_handling",
        "test_sparse_liblinear_intercept_handling",
        "test_linear_svm_convergence_warnings",
    ],
    "probability is not deprecated": ["test_probability_raises_futurewarning", "test_svc_nusvc_probA_probB_deprecated"],
}


def test_scikit_learns_own_tests(tmp_path):
    options = [
        "-q",
        "-rfE",
        "--tb=no",
        "-p",
        "tests.upstream_plugin",
        "-p",
        "no:cacheprovider",
        "-c",
        "/dev/null",
    ]
    modules = ["--pyargs", "sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    command = [sys.executable, "-m", "pytest", *options, *modules]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    output = result.stdout
    assert result.returncode == pytest.ExitCode.TESTS_FAILED, output + result.stderr  # and not a crash, say
    assert not re.findall(r"^ERROR.*", output, re.MULTILINE)
    failed = set(re.findall(r"^FAILED \S*::(\w+)", output, re.MULTILINE))
    assert failed == set().union(*CHOSEN_DIFFERENCES.values())
    assert int(re.search(r"(\d+) passed", output)[1]) > 200
