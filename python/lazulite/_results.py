"""Named tuples that the extension returns."""

from typing import NamedTuple

from lazulite._core.top import Variable


class LoadReport(NamedTuple):
    """The names that `load_state_dict` found on one side only."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class ValuesAndIndices(NamedTuple):
    """What `sort`, `topk`, `max` and `min` found, and where."""

    values: Variable
    indices: Variable
