"""The layers' ops as functions, with the names and arguments of `torch.nn.functional`."""

from lazulite._core.functional import *
