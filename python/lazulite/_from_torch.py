"""Turns a PyTorch module into a model in one call."""

import io
from collections.abc import Mapping
from typing import Any

from lazulite._core.nn import PipelineModule
from lazulite._core.top import load


def from_torch(module: Any, example_inputs: Any, *, dynamic_shapes: Any = None) -> PipelineModule:
    """A copy of a PyTorch module, with its parameters under their names, in eval mode.

    `example_inputs` is a tensor, a tuple of arguments or a dictionary of keyword arguments. Every size that
    `torch.export` can leave free stays free, unless `dynamic_shapes` says otherwise.
    """
    import torch
    from torch.utils import _pytree

    if isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        from lazulite import torchscript

        if dynamic_shapes is not None:
            raise TypeError("for TorchScript, declare free sizes with `lazulite.input` in the examples")
        return torchscript.convert(module, example_inputs)

    def as_tensor(value: Any) -> Any:
        is_array = hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor)
        return torch.from_dlpack(value) if is_array else value

    if isinstance(example_inputs, Mapping):
        given: tuple[tuple[Any, ...], dict[str, Any]] = ((), dict(example_inputs))
    else:
        given = (tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,), {})
    # One tensor given twice would be exported as one input.
    arguments, keywords = _pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().clone(), _pytree.tree_map(as_tensor, given)
    )
    if dynamic_shapes is None:
        dynamic_shapes = torch.export.ShapesCollection()
        for leaf in _pytree.tree_leaves((arguments, keywords)):
            if isinstance(leaf, torch.Tensor):
                dynamic_shapes[leaf] = {
                    axis: torch.export.Dim.AUTO for axis, size in enumerate(leaf.shape) if size > 1
                }

    modes = {layer: layer.training for layer in module.modules()}
    try:
        for layer in modes:
            layer.training = False
        program = torch.export.export(module, arguments, keywords, dynamic_shapes=dynamic_shapes)
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    program.example_inputs = None
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return load(archive.getvalue())
