"""Modules and layers, as in `torch.nn`."""

from lazulite._core import top as _top
from lazulite._core.nn import *
from lazulite.nn import functional as functional
from lazulite.nn import init as init
from lazulite.nn import utils as utils
from lazulite.nn._containers import ModuleDict as ModuleDict
from lazulite.nn._containers import ModuleList as ModuleList
from lazulite.nn._containers import ParameterDict as ParameterDict
from lazulite.nn._containers import ParameterList as ParameterList
from lazulite.nn._function_layers import *
from lazulite.nn._ranked_layers import *
from lazulite.nn._sequence_layers import *

Parameter = _top.parameter
Buffer = _top.buffer
