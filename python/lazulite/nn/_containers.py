"""Lists and dictionaries whose items are registered members of a module."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from lazulite._core.nn import Module
from lazulite._core.top import Variable

Item = TypeVar("Item", Module, Variable)


class _Container(Module, Generic[Item]):
    def __init__(self) -> None:
        super().__init__()
        # Only the order: the items themselves are members, so that cloning and replacing reach them.
        self._names: dict[str, None] = {}

    def _get(self, name: str) -> Item:
        item: Item = Module.__getattr__(self, name)
        return item

    def _put(self, name: str, item: Item) -> None:
        if isinstance(self, ParameterList | ParameterDict):
            Module.register_parameter(self, name, item)
        else:
            Module.add_module(self, name, item)
        self._names[name] = None

    def __len__(self) -> int:
        return len(self._names)


class _List(_Container[Item]):
    def __init__(self, items: Iterable[Item] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    def append(self, item: Item) -> Self:
        """Adds an item at the end."""
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Item]) -> Self:
        """Adds each item at the end."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: Item) -> None:
        """Adds an item before `index`, and renumbers those after it."""
        items = list(self)
        items.insert(index, item)
        self._replace_all(items)

    def _replace_all(self, items: list[Item]) -> None:
        for position, item in enumerate(items):
            self._put(str(position), item)
        while len(self) > len(items):
            delattr(self, self._names.popitem()[0])

    def __iter__(self) -> Iterator[Item]:
        return (self._get(name) for name in self._names)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._get(str(range(len(self))[index]))

    def __setitem__(self, index: int, item: Item) -> None:
        self._put(str(range(len(self))[index]), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._replace_all(items)

    def __iadd__(self, items: Iterable[Item]) -> Self:
        return self.extend(items)


class _Dict(_Container[Item]):
    def __init__(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]] | None = None) -> None:
        super().__init__()
        self.update(() if items is None else items)

    def update(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]]) -> None:
        """Adds or replaces each item."""
        for name, item in dict(items).items():
            self._put(name, item)

    def keys(self) -> list[str]:
        """The names, in order of insertion."""
        return list(self._names)

    def values(self) -> list[Item]:
        """The items, in order of insertion."""
        return [self._get(name) for name in self._names]

    def items(self) -> list[tuple[str, Item]]:
        """The names with their items."""
        return [(name, self._get(name)) for name in self._names]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Item:
        if name not in self._names:
            raise KeyError(name)
        return self._get(name)

    def __setitem__(self, name: str, item: Item) -> None:
        self._put(name, item)

    def __delitem__(self, name: str) -> None:
        del self._names[name]
        delattr(self, name)


class ModuleList(_List[Module]):
    """A list of modules, registered under their positions."""


class ModuleDict(_Dict[Module]):
    """A dictionary of modules, registered under their keys."""


class ParameterList(_List[Variable]):
    """A list of parameters, registered under their positions."""


class ParameterDict(_Dict[Variable]):
    """A dictionary of parameters, registered under their keys."""
