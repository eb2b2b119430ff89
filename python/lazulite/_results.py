"""Named tuples that the extension returns."""

from typing import NamedTuple


class LoadReport(NamedTuple):
    """The names that `load_state_dict` found on one side only."""

    missing_keys: list[str]
    unexpected_keys: list[str]
