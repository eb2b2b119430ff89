"""Lazulite loads, fine-tunes and serves models on the CPU."""

from lazulite import _copying, _core

# Before the other modules take their names from the extension.
_copying.install()

from lazulite import data as data
from lazulite import distributed as distributed
from lazulite import models as models
from lazulite import nn as nn
from lazulite import optim as optim
from lazulite import transforms as transforms
from lazulite._core.top import *
from lazulite._from_torch import from_torch as from_torch
from lazulite._scopes import enable_grad as enable_grad
from lazulite._scopes import nan_check as nan_check
from lazulite._scopes import no_grad as no_grad
from lazulite._scopes import precision as precision
from lazulite._training import Metric as Metric
from lazulite._training import Trainer as Trainer
from lazulite._training import load_checkpoint as load_checkpoint
from lazulite._training import save_checkpoint as save_checkpoint

__version__ = _core.version
