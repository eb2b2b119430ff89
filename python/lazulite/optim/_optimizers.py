"""The C++ optimizers under the signatures of `torch.optim`, with its view of parameter groups."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from lazulite._core.optim import _Optimizer
from lazulite._core.top import Error, Variable, zeros_like

__all__ = ["SGD", "Adafactor", "Adam", "AdamW", "Optimizer", "ParamGroup", "RMSprop"]

Params = Iterable[Variable] | Iterable[Mapping[str, Any]]

# PyTorch has these as pairs, and C++ as two numbers.
_PAIRS = {"betas": ("beta1", "beta2"), "eps": ("eps1", "eps2")}


def _numbers(settings: Mapping[str, Any]) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in settings.items():
        if name in _PAIRS and isinstance(value, tuple | list):
            numbers.update(zip(_PAIRS[name], (float(each or 0) for each in value), strict=True))
        else:
            numbers[name] = float(value)
    return numbers


class ParamGroup(MutableMapping[str, Any]):
    """One group's "params", settings and "name". Assigning to a setting changes it in the optimizer."""

    def __init__(self, optimizer: _Optimizer, index: int, labels: dict[str, Any]) -> None:
        self._optimizer, self._index, self._labels = optimizer, index, labels

    def _contents(self) -> dict[str, Any]:
        settings: dict[str, Any] = self._optimizer._settings(self._index)
        for name, parts in _PAIRS.items():
            if parts[0] in settings:
                settings[name] = tuple(settings.pop(part) for part in parts)
        return {"params": self._optimizer._parameters(self._index), **settings, **self._labels}

    def __getitem__(self, name: str) -> Any:
        return self._contents()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        for part, number in _numbers({name: value}).items():
            self._optimizer._set_setting(self._index, part, number)

    def __delitem__(self, name: str) -> None:
        raise Error(f'the setting "{name}" cannot be removed')

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents())

    def __len__(self) -> int:
        return len(self._contents())

    def __repr__(self) -> str:
        return repr({name: value for name, value in self._contents().items() if name != "params"})


class Optimizer(_Optimizer):
    """The base of the optimizers. `params` holds parameters, or groups like `{"params": ..., "lr": ...}`."""

    def __init__(self, kind: str, params: Params, **settings: Any) -> None:
        super().__init__(kind, _numbers(settings))
        self._labels: list[dict[str, Any]] = []
        if isinstance(params, Variable):
            raise Error("an optimizer takes a list of parameters, not a single one")
        given: list[Any] = list(params)
        if not given:
            raise Error("the optimizer got no parameters. Was their iterator already used?")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds parameters whose settings are the optimizer's, but for those that the group names."""
        settings = dict(param_group)
        labels = {"name": settings.pop("name")} if "name" in settings else {}
        self._add_group(settings.pop("params"), _numbers(settings))
        self._labels.append(labels)

    @property
    def param_groups(self) -> list[ParamGroup]:
        """The groups, through which settings can be read and changed."""
        return [ParamGroup(self, index, labels) for index, labels in enumerate(self._labels)]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears each parameter's `grad`, or fills those that there are with zeros."""
        if set_to_none:
            return self._zero_grad()
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad = zeros_like(parameter)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"


class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            "SGD",
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )


class Adam(Optimizer):
    """Steps by the gradient's running mean over the root of its running square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            "Adam",
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its running square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            "RMSprop",
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )


class Adafactor(Optimizer):
    """Keeps a matrix's second moment as one row and one column, so its state is tiny."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            "Adafactor",
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            maximize=maximize,
        )
