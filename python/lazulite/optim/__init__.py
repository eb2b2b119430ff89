"""Optimizers, as in `torch.optim`."""

from lazulite.optim import lr_scheduler as lr_scheduler
from lazulite.optim._optimizers import *
