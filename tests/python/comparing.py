"""A model's results as arrays, and how near they must be to a reference's."""

import numpy as np


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def as_arrays(results):
    return [each.numpy() for each in as_tuple(results)]


def assert_near(actual, expected, tolerance, least_scale=0.1, what=""):
    """Floats may differ by `tolerance` of themselves plus as much of the largest. Others must be equal."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=least_scale)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=what)


def assert_same(actual, expected, tolerance=2e-5, least_scale=0.1):
    for index, (own, other) in enumerate(zip(actual, expected, strict=True)):
        assert_near(own, other, tolerance, least_scale, f"output {index}")


def assert_all_close(actual, expected, tolerance=1e-4):
    """For whole models, whose outputs may all be tiny."""
    assert_same(actual, expected, tolerance, least_scale=1e-6)
