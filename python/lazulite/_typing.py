"""The names that signatures use for arguments that take several types. Only type checkers import this."""

from typing import TypeAlias

import numpy.typing

from lazulite._core.top import DType, Variable

VariableLike: TypeAlias = Variable | numpy.typing.ArrayLike
DTypeLike: TypeAlias = DType | numpy.typing.DTypeLike
