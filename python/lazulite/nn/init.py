"""Initialisers, as in `torch.nn.init`."""

from lazulite._core.init import *
