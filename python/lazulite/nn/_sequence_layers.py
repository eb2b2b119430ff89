"""The C++ recurrent and transformer layers under the signatures of `torch.nn`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from lazulite._core.nn import Module, RNNBase, TransformerLayer
from lazulite._core.top import Error, Variable
from lazulite.nn._containers import ModuleList

if TYPE_CHECKING:
    from lazulite._typing import VariableLike

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


class _Gated(RNNBase):
    _cell: ClassVar[str]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            self._cell, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )


class LSTM(_Gated):
    """Long short-term memory layers."""

    _cell = "lstm"

    def forward(
        self,
        input: "VariableLike",
        hx: "tuple[VariableLike, VariableLike] | None" = None,
        lengths: "VariableLike | None" = None,
    ) -> tuple[Variable, tuple[Variable, Variable]]:
        """Gives `output, (h_n, c_n)`. Past a sequence's length, its output is 0 and its state is kept."""
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise Error("an LSTM's hx is the pair (h_0, c_0)")
        output, hidden, cell = super().forward(input, *(hx or (None, None)), lengths)
        return output, (hidden, cell)


class GRU(_Gated):
    """Gated recurrent unit layers."""

    _cell = "gru"

    def forward(
        self, input: "VariableLike", hx: "VariableLike | None" = None, lengths: "VariableLike | None" = None
    ) -> tuple[Variable, Variable]:
        """Gives `output, h_n`. Past a sequence's length, its output is 0 and its state is kept."""
        return super().forward(input, hx, lengths)


class RNN(RNNBase):
    """Plain recurrent layers, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise Error(f'nonlinearity is "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(
            nonlinearity, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )

    def forward(
        self, input: "VariableLike", hx: "VariableLike | None" = None, lengths: "VariableLike | None" = None
    ) -> tuple[Variable, Variable]:
        """Gives `output, h_n`. Past a sequence's length, its output is 0 and its state is kept."""
        return super().forward(input, hx, lengths)


class _Call(Module):
    def __init__(self, function: Callable[[Variable], Variable]) -> None:
        super().__init__()
        self.function = function

    def forward(self, input: Variable) -> Variable:
        return self.function(input)


class _Block(TransformerLayer):
    _decodes: ClassVar[bool]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Variable], Variable] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        name = activation if isinstance(activation, str) else "identity"
        super().__init__(
            self._decodes,
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            name,
            layer_norm_eps,
            batch_first,
            norm_first,
            bias,
        )
        if not isinstance(activation, str):
            self.activation = _Call(activation)


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network. A bool mask is True where a query may not look."""

    _decodes = False

    def forward(
        self,
        src: "VariableLike",
        src_mask: "VariableLike | None" = None,
        src_key_padding_mask: "VariableLike | None" = None,
        is_causal: bool = False,
    ) -> Variable:
        return self._transform(src, src_mask, src_key_padding_mask, is_causal, None, None, None, False)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to a memory, and a feed-forward network."""

    _decodes = True

    def forward(
        self,
        tgt: "VariableLike",
        memory: "VariableLike",
        tgt_mask: "VariableLike | None" = None,
        memory_mask: "VariableLike | None" = None,
        tgt_key_padding_mask: "VariableLike | None" = None,
        memory_key_padding_mask: "VariableLike | None" = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Variable:
        return self._transform(
            tgt,
            tgt_mask,
            tgt_key_padding_mask,
            tgt_is_causal,
            memory,
            memory_mask,
            memory_key_padding_mask,
            memory_is_causal,
        )


# Not C++'s TransformerStack, whose clones would lack a Python layer's attributes and keyword arguments.
class _Stack(Module):
    def __init__(self, layer: Module, count: int, norm: Module | None) -> None:
        import copy

        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(count))
        self.norm = norm

    def forward(self, x: "VariableLike", /, *args: Any, **kwargs: Any) -> Variable:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return self.norm(x) if self.norm is not None else x  # type: ignore[return-value]


class TransformerEncoder(_Stack):
    """Copies of a layer in turn, then `norm` if there is one."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: "VariableLike",
        mask: "VariableLike | None" = None,
        src_key_padding_mask: "VariableLike | None" = None,
        is_causal: bool | None = None,
    ) -> Variable:
        return super().forward(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """Copies of a layer in turn, then `norm` if there is one. It takes the layer's arguments."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)
