"""Optimizers, as in `torch.optim`."""

from lazulite._core.optim import *
from lazulite.optim import lr_scheduler as lr_scheduler
