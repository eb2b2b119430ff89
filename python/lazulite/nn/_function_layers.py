"""Layers without state: each is a function of `nn.functional` with some of its arguments fixed."""

import typing as _t

from lazulite._core import functional as _F
from lazulite._core import nn as _nn
from lazulite._core import top as _top

_Size = int | _t.Sequence[int]


@_t.dataclass_transform(eq_default=False)
class _Function(_nn.Module):
    """A subclass's annotated attributes are its constructor's parameters, and its function's keywords."""

    _function: _t.ClassVar[_t.Callable[..., _t.Any]]
    _settings: _t.ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, function: _t.Callable[..., _t.Any] | None = None) -> None:
        if cls.__module__ == __name__:
            cls._settings += tuple(vars(cls).get("__annotations__", ()))
        if function:
            cls._function = staticmethod(function)
            cls.__doc__ = cls.__doc__ or f"`{function.__name__}` as a layer.\n\n{function.__doc__}"

    def __init__(self, *args: _t.Any, **kwargs: _t.Any) -> None:
        super().__init__()
        if len(args) > len(self._settings) or kwargs.keys() - self._settings[len(args) :]:
            raise TypeError(f"{type(self).__name__} takes the arguments ({', '.join(self._settings)})")
        given = dict(zip(self._settings, args, strict=False)) | kwargs
        for name in self._settings:
            if name in given:
                setattr(self, name, given[name])
            elif not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} needs the argument {name}")

    def forward(self, *inputs: _t.Any) -> _t.Any:
        settings = {name: getattr(self, name) for name in self._settings if name != "inplace"}
        result = type(self)._function(*inputs, **settings)
        if getattr(self, "inplace", False) and isinstance(inputs[0], _top.Variable):
            inputs[0]._assign(result)
        return result

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._settings if name in vars(self))


class Identity(_nn.Module):
    """Gives its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *_args: _t.Any, **_kwargs: _t.Any) -> None:
        super().__init__()

    def forward(self, input: _t.Any) -> _t.Any:
        return input


class Flatten(_Function, function=_top.flatten):
    start_dim: int = 1
    end_dim: int = -1


class ReLU(_Function, function=_F.relu):
    inplace: bool = False


class ReLU6(_Function, function=_F.relu6):
    inplace: bool = False


class SELU(_Function, function=_F.selu):
    inplace: bool = False


class SiLU(_Function, function=_F.silu):
    inplace: bool = False


class Mish(_Function, function=_F.mish):
    inplace: bool = False


class Hardsigmoid(_Function, function=_F.hardsigmoid):
    inplace: bool = False


class Hardswish(_Function, function=_F.hardswish):
    inplace: bool = False


class Sigmoid(_Function, function=_top.sigmoid):
    pass


class Tanh(_Function, function=_top.tanh):
    pass


class Softsign(_Function, function=_F.softsign):
    pass


class LogSigmoid(_Function, function=_F.logsigmoid):
    pass


class Tanhshrink(_Function, function=_F.tanhshrink):
    pass


class LeakyReLU(_Function, function=_F.leaky_relu):
    negative_slope: float = 0.01
    inplace: bool = False


class ELU(_Function, function=_F.elu):
    alpha: float = 1.0
    inplace: bool = False


class CELU(_Function, function=_F.celu):
    alpha: float = 1.0
    inplace: bool = False


class GELU(_Function, function=_F.gelu):
    approximate: str = "none"


class Softplus(_Function, function=_F.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Hardtanh(_Function, function=_F.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Hardshrink(_Function, function=_F.hardshrink):
    lambd: float = 0.5


class Softshrink(_Function, function=_F.softshrink):
    lambd: float = 0.5


class Threshold(_Function, function=_F.threshold):
    threshold: float
    value: float
    inplace: bool = False


class GLU(_Function, function=_F.glu):
    dim: int = -1


class Softmax(_Function, function=_F.softmax):
    dim: int


class LogSoftmax(_Function, function=_F.log_softmax):
    dim: int


class _MaxPool(_Function):
    kernel_size: _Size
    stride: _Size | None = None
    padding: _Size = 0
    dilation: _Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


class _AvgPool(_Function):
    kernel_size: _Size
    stride: _Size | None = None
    padding: _Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


class _AdaptivePool(_Function):
    output_size: int | _t.Sequence[int | None]


class MaxPool1d(_MaxPool, function=_F.max_pool1d):
    pass


class MaxPool2d(_MaxPool, function=_F.max_pool2d):
    pass


class MaxPool3d(_MaxPool, function=_F.max_pool3d):
    pass


class AvgPool1d(_AvgPool, function=_F.avg_pool1d):
    pass


class AvgPool2d(_AvgPool, function=_F.avg_pool2d):
    pass


class AvgPool3d(_AvgPool, function=_F.avg_pool3d):
    pass


class AdaptiveAvgPool1d(_AdaptivePool, function=_F.adaptive_avg_pool1d):
    pass


class AdaptiveAvgPool2d(_AdaptivePool, function=_F.adaptive_avg_pool2d):
    pass


class AdaptiveAvgPool3d(_AdaptivePool, function=_F.adaptive_avg_pool3d):
    pass


class AdaptiveMaxPool1d(_AdaptivePool, function=_F.adaptive_max_pool1d):
    pass


class AdaptiveMaxPool2d(_AdaptivePool, function=_F.adaptive_max_pool2d):
    pass


class AdaptiveMaxPool3d(_AdaptivePool, function=_F.adaptive_max_pool3d):
    pass


class Upsample(_Function, function=_F.interpolate):
    size: _Size | None = None
    scale_factor: float | _t.Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None


class CrossEntropyLoss(_Function, function=_F.cross_entropy):
    weight: _t.Any = None
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0


class NLLLoss(_Function, function=_F.nll_loss):
    weight: _t.Any = None
    ignore_index: int = -100
    reduction: str = "mean"


class BCELoss(_Function, function=_F.binary_cross_entropy):
    weight: _t.Any = None
    reduction: str = "mean"


class BCEWithLogitsLoss(_Function, function=_F.binary_cross_entropy_with_logits):
    weight: _t.Any = None
    reduction: str = "mean"
    pos_weight: _t.Any = None


class MSELoss(_Function, function=_F.mse_loss):
    reduction: str = "mean"


class L1Loss(_Function, function=_F.l1_loss):
    reduction: str = "mean"


class HuberLoss(_Function, function=_F.huber_loss):
    reduction: str = "mean"
    delta: float = 1.0


class SmoothL1Loss(_Function, function=_F.smooth_l1_loss):
    reduction: str = "mean"
    beta: float = 1.0


class KLDivLoss(_Function, function=_F.kl_div):
    reduction: str = "mean"
    log_target: bool = False


class CosineEmbeddingLoss(_Function, function=_F.cosine_embedding_loss):
    margin: float = 0.0
    reduction: str = "mean"


class CTCLoss(_Function, function=_F.ctc_loss):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False
