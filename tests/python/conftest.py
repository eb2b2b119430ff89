"""What every Python test shares."""

import numpy as np
import pytest

import lazulite as lz


@pytest.fixture(autouse=True)
def _seeded():
    lz.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
