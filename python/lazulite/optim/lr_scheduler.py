"""Learning-rate schedules, as in `torch.optim.lr_scheduler`."""

from lazulite._core.schedules import *
