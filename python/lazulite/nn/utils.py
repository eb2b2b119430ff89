"""Gradient clipping, under the name that PyTorch gives it."""

from lazulite._core.utils import *
