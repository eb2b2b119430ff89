"""Converts TorchScript, traced or scripted, with the installed PyTorch.

As a command: `python -m lazulite.torchscript IN.pt OUT.lz`.
"""

import argparse
import functools
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from lazulite._core import top
from lazulite._core.nn import PipelineModule
from lazulite._torchscript_archive import TensorType, checked_copy

__all__ = ["convert", "load"]


def _recorded_forward(model: PipelineModule, /, *positional: Any, **named: Any) -> Any:
    return PipelineModule.forward(model, *positional, **named)


class _ForwardForAnyTypes:
    """A scripted function has no ranks or dtypes of its own, so it is converted for those of each call."""

    def __init__(self, function: Any, model: PipelineModule) -> None:
        self._function, self._names = function, model.input_names
        declared = tuple((len(shape), dtype) for shape, dtype in model.input_types.values())
        self._models = {declared: model}

    def __call__(self, *positional: Any, **named: Any) -> Any:
        first = next(iter(self._models.values()))
        if named or len(positional) != len(self._names) or any(isinstance(x, dict) for x in positional):
            return _recorded_forward(first, *positional, **named)
        given = [x if isinstance(x, top.Variable) else top.array(x) for x in positional]
        types = tuple((x.ndim, x.dtype) for x in given)
        if types not in self._models:
            declared = [top.input((-1,) * rank, dtype) for rank, dtype in types]
            self._models[types] = convert(self._function, dict(zip(self._names, declared, strict=True)))
        return _recorded_forward(self._models[types], *given)

    def __reduce__(self) -> tuple[Any, ...]:
        # PyTorch's function cannot be pickled, so a copy takes the recorded types alone.
        return functools.partial, (_recorded_forward, next(iter(self._models.values())))


def convert(
    module: Any, example_inputs: Any = None, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> PipelineModule:
    """A model from a `ScriptModule` or a `ScriptFunction`. The arguments are those of `load`."""
    import torch

    from lazulite import _torchscript_inputs
    from lazulite._torchscript_graph import GraphDescription

    if isinstance(module, torch.jit.ScriptModule):
        if not module._c._has_method("forward"):
            raise top.FileError("it has no `forward` method")
        if module._c._get_forward_hooks() or module._c._get_forward_pre_hooks():
            raise top.FileError("hooks on the outermost module are not supported")
    if example_inputs is None:
        candidates = _torchscript_inputs.from_use(module)
    else:
        candidates = _torchscript_inputs.from_examples(module, example_inputs)
    errors = []
    for arguments in candidates:
        described = GraphDescription(module, arguments)
        try:
            model = top._from_torch_graph(
                json.dumps(described.graph), described.weights, described.input_types, inputs, outputs
            )
        except top.FileError:
            raise
        except top.Error as error:
            errors.append(error)
            continue
        is_stateless = all(kind == "constant" for _, _, kind, _ in described.weights)
        if example_inputs is None and is_stateless and not inputs and not outputs:
            vars(model)["forward"] = _ForwardForAnyTypes(module, model)
        return model
    if example_inputs is not None:
        raise errors[-1]
    raise type(errors[0])(
        f"{errors[0]}. The file does not record its inputs' ranks and dtypes, so they were guessed; give "
        "them to lazulite.torchscript.load as `example_inputs`, or to the command with --input"
    )


def load(
    source: str | os.PathLike[str] | bytes,
    example_inputs: Any = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> PipelineModule:
    """A model from a TorchScript file or its bytes, in eval mode. None of the file's code runs.

    `example_inputs` gives the dtypes and ranks: one array, a tuple of them, or a dictionary by name. A
    `lazulite.input` in their place also says which sizes are free. Without them, a traced file gives its
    own, and those of a scripted one are inferred. `inputs` and `outputs` are as for `lazulite.load`.
    """
    is_path = isinstance(source, str | os.PathLike)
    try:
        try:
            import torch
        except ImportError as error:
            raise top.FileError("it is TorchScript, which needs the package torch") from error
        archive, traced = checked_copy(io.BytesIO(source) if isinstance(source, bytes) else os.fspath(source))
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                module = torch.jit.load(archive, map_location="cpu")
        except RuntimeError as error:
            raise top.FileError(f"PyTorch cannot open it: {error}") from error
        return convert(
            module, traced if example_inputs is None else example_inputs, inputs=inputs, outputs=outputs
        )
    except top.Error as error:
        place = f'"{source!s}"' if is_path else "the model in memory"
        raise type(error)(f"cannot load {place}: {error}") from error.__cause__


def _declared_input(text: str) -> TensorType:
    match = re.fullmatch(r"([\dx,?]*)(?::(\w+))?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f'"{text}" is not like 1x3x224x224 or ?x?:int64')
    sizes = re.findall(r"\d+|\?", match[1])
    return TensorType(tuple(-1 if size == "?" else int(size) for size in sizes), match[2] or "float32")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m lazulite.torchscript", description="Converts a TorchScript file."
    )
    parser.add_argument("source", metavar="IN.pt")
    parser.add_argument("target", metavar="OUT.lz", help="the extension picks the format")
    parser.add_argument(
        "--input",
        action="append",
        type=_declared_input,
        metavar="SHAPE[:DTYPE]",
        help="one for each input, such as 1x3x224x224; with ?, as in ?x80:int64, only those sizes are free",
    )
    options = parser.parse_args(arguments)
    try:
        top.save(load(options.source, options.input), options.target)
    except top.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
