"""`pickle` and `copy` for variables and modules.

A C++ layer's settings are not visible from Python, so each module remembers the call that built it.
Unpickling repeats that call and then puts the pickled members in place.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from lazulite._core import models, top
from lazulite._core.nn import Module, PipelineModule
from lazulite._core.top import Variable

_RECIPE = "_recipe"


class _Recipe(NamedTuple):
    # A C++ class, or the name of a function in `models`.
    maker: type[Module] | str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Members(NamedTuple):
    """What one module holds. A child that a C++ constructor made is described in the same way."""

    attributes: dict[str, Any]
    training: bool
    parameters: dict[str, Variable]
    buffers: dict[str, tuple[Variable, bool]]
    children: dict[str, Any]


def restore_variable(
    data: bytes, dtype: str, shape: list[int], kind: str, requires_grad: bool, name: str
) -> Variable:
    variable = top._from_bytes(data, dtype, shape)
    variable.fix(kind)
    if kind == "parameter":
        variable.requires_grad = requires_grad
    variable.name = name
    return variable


def _rebuild(cls: type[Module], recipe: _Recipe) -> Module:
    random_state = top.get_rng_state()
    try:
        if isinstance(recipe.maker, str):
            made: Module = getattr(models, recipe.maker)(*recipe.args, **recipe.kwargs)
            return made
        module = cls.__new__(cls)
        recipe.maker.__init__(module, *recipe.args, **recipe.kwargs)
        return module
    finally:
        top.set_rng_state(random_state)


def _load(data: bytes) -> Module:
    return top.load(data)


def _can_stand_alone(module: Module) -> bool:
    return _RECIPE in vars(module) or isinstance(module, PipelineModule)


def _members(module: Module) -> _Members:
    children = dict(module.named_children())
    prefixes = tuple(f"{name}." for name in children)
    state = {name: slot for name, slot in module._named_state() if not name.startswith(prefixes)}
    buffers = dict(module.named_buffers(recurse=False)) | state
    return _Members(
        {name: value for name, value in vars(module).items() if name != _RECIPE},
        module.training,
        {name: slot for name, slot in state.items() if slot.kind == "parameter"},
        {name: (slot, name in state) for name, slot in buffers.items() if slot.kind != "parameter"},
        {name: child if _can_stand_alone(child) else _members(child) for name, child in children.items()},
    )


def _set_members(module: Module, members: _Members) -> None:
    vars(module).update(members.attributes)
    module.training = members.training
    for name, parameter in members.parameters.items():
        module.register_parameter(name, parameter)
    for name, (buffer, persistent) in members.buffers.items():
        module.register_buffer(name, buffer, persistent)
    for name in dict(module.named_children()).keys() - members.children.keys():
        delattr(module, name)
    for name, child in members.children.items():
        if isinstance(child, _Members):
            _set_members(module.get_submodule(name), child)
        else:
            module.add_module(name, child)


def _reduce(module: Module, _protocol: int) -> tuple[Any, ...]:
    if isinstance(module, PipelineModule):
        return _load, (top.save_to_bytes(module),), _members(module)
    if not _can_stand_alone(module):
        raise top.Error(
            "a part of a built-in model cannot be pickled alone: pickle the model, or its state_dict()"
        )
    return _rebuild, (type(module), vars(module)[_RECIPE]), _members(module)


def _slots(module: Module) -> Iterator[tuple[str, Variable]]:
    yield from module._named_state()
    yield from module.named_buffers()


def _redirected(value: Any, counterparts: dict[int, Any]) -> Any:
    """`value` with its containers copied, and with a clone's members in place of the original's."""
    if id(value) in counterparts:
        return counterparts[id(value)]
    if isinstance(value, list | dict):
        counterparts[id(value)] = twin = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _redirected(item, counterparts)
        return twin
    if type(value) is tuple:
        return tuple(_redirected(item, counterparts) for item in value)
    if isinstance(value, MethodType):
        return MethodType(value.__func__, _redirected(value.__self__, counterparts))
    return value


def fill_clone(module: Module, clone: Module) -> None:
    """Gives a clone that C++ has just made its attributes. Other objects, such as a lock, are shared."""
    modules = list(zip(module.modules(), clone.modules(), strict=True))
    slots = [(old, new) for (_, old), (_, new) in zip(_slots(module), _slots(clone), strict=True)]
    counterparts = {id(old): new for old, new in (*modules, *slots)}
    # Those below were filled before, but may refer to members that only now have a counterpart.
    for original, copied in modules:
        vars(copied).update({name: _redirected(each, counterparts) for name, each in vars(original).items()})


def _deepcopy(module: Module, memo: dict[int, Any]) -> Module:
    clone = module._clone(share_parameters=False)
    modules = list(zip(module.named_modules(), clone.modules(), strict=True))
    slots = list(zip(_slots(module), _slots(clone), strict=True))
    # The memo goes by id, so what it refers to must stay alive.
    memo.setdefault(id(memo), []).append((modules, slots))
    for (path, old), (_, new) in slots:
        if memo.setdefault(id(old), new) is not new:
            clone.register_parameter(path, memo[id(old)])
    for (_, original), copied in modules:
        memo.setdefault(id(original), copied)
    for (path, original), copied in modules:
        vars(copied).update(copy.deepcopy(vars(original), memo))
        if path and vars(copied):
            # The parent now keeps the Python object too, and with it these attributes.
            clone.set_submodule(path, memo[id(original)])
    return clone


def _remember_arguments(cls: type[Module]) -> None:
    construct = vars(cls)["__init__"]

    @functools.wraps(construct)
    def __init__(self: Module, *args: Any, **kwargs: Any) -> None:
        # An iterator can be used only once, and cannot be pickled.
        args = tuple(list(each) if isinstance(each, Iterator) else each for each in args)
        construct(self, *args, **kwargs)
        vars(self)[_RECIPE] = _Recipe(cls, args, kwargs)
        self._set_type(type(self).__name__)

    setattr(cls, "__init__", __init__)  # noqa: B010


def _remembering(name: str, make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def remember(*args: Any, **kwargs: Any) -> Any:
        made = make(*args, **kwargs)
        if isinstance(made, Module):
            vars(made)[_RECIPE] = _Recipe(name, args, kwargs)
        return made

    return remember


def install() -> None:
    """Makes the extension's module classes and model functions picklable."""
    pending = [Module]
    while pending:
        cls = pending.pop()
        pending += cls.__subclasses__()
        if type(vars(cls).get("__init__")).__name__ == "instancemethod":
            _remember_arguments(cls)
    for name, member in list(vars(models).items()):
        if callable(member) and not isinstance(member, type):
            setattr(models, name, _remembering(name, member))
    hooks = {"__reduce_ex__": _reduce, "__setstate__": _set_members, "__deepcopy__": _deepcopy}
    for name, hook in hooks.items():
        setattr(Module, name, hook)
