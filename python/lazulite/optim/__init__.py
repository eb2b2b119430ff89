"""Optimizers, as in `torch.optim`."""

from lazulite._core.optim import MovingAverage as MovingAverage
from lazulite.optim import lr_scheduler as lr_scheduler
from lazulite.optim._optimizers import *
