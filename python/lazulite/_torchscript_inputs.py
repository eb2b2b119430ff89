"""Finds the dtypes and ranks of a TorchScript model's inputs, which its graph does not record."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree

from lazulite._core.top import Error
from lazulite._torchscript_archive import TensorType
from lazulite._torchscript_graph import forward_of, nodes_of

Arguments = dict[str, Any]
_NUMBER_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}
_RANK_BY_ENDING = {"1d": 3, "2d": 4, "3d": 5, "lstm": 3, "gru": 3, "rnn_tanh": 3, "rnn_relu": 3, "bmm": 3}
_CHANGES_RANK = "view reshape flatten unsqueeze squeeze select index stack sum mean size dim".split()


def _parameters_of(module: Any) -> list[Any]:
    return list(forward_of(module).schema.arguments[isinstance(module, torch.jit.ScriptModule) :])


def _completed(module: Any, given: Arguments, missing: Callable[[int, str], Any]) -> Arguments:
    """A number becomes an input unless it has a default and was left out."""
    arguments = {}
    for position, parameter in enumerate(_parameters_of(module)):
        name, annotation = parameter.name, parameter.type.annotation_str
        if name not in given and parameter.has_default_value():
            arguments[name] = parameter.default_value
        elif annotation in _NUMBER_DTYPES:
            arguments[name] = TensorType((), _NUMBER_DTYPES[annotation])
        else:
            arguments[name] = given[name] if name in given else missing(position, annotation)
    return arguments


def _type_of(example: Any, free: Callable[[TensorType, int], bool]) -> Any:
    if not isinstance(example, TensorType) and not hasattr(example, "shape"):
        return example
    given = TensorType(tuple(example.shape), str(example.dtype).rpartition(".")[2])
    if -1 in given.shape:
        return given
    return TensorType(
        tuple(-1 if free(given, i) else size for i, size in enumerate(given.shape)), given.dtype
    )


def from_examples(module: Any, examples: Any) -> Iterator[Arguments]:
    """Ever fewer sizes are free: all but an image's channels, the batch, none."""
    names = [each.name for each in _parameters_of(module)]
    if not isinstance(examples, Mapping):
        examples = tuple(examples) if isinstance(examples, tuple | list) else (examples,)
        if len(examples) > len(names):
            raise Error(f"the model takes {len(names)} inputs, not {len(examples)}")
        examples = dict(zip(names, examples, strict=False))
    if unknown := set(examples) - set(names):
        raise Error(f"the model has no input {min(unknown)}, only {', '.join(names)}")

    def missing(position: int, annotation: str) -> Any:
        raise Error(f'there is no example of the input "{names[position]}" ({annotation})')

    def typed(free: Callable[[TensorType, int], bool]) -> Arguments:
        given = _pytree.tree_map(lambda each: _type_of(each, free), dict(examples))
        return _completed(module, given, missing)

    yield typed(lambda given, axis: axis != 1 or len(given.shape) < 4)
    yield typed(lambda given, axis: axis == 0)
    yield typed(lambda given, axis: False)


def _told_by_use(graph: Any, value: Any) -> tuple[int, str] | None:
    """The rank and dtype that the first telling op asks of `value`, or of what is computed from it."""
    derived = {value.unique()}
    for node in nodes_of(graph):
        op = node.kind().partition("::")[2]
        reads = [each.unique() in derived for each in node.inputs()]
        for block in node.blocks():
            reads += [each.unique() in derived for each in block.outputs()]
        if op == "embedding" and reads[1]:
            return 2, "int64"
        if reads[:1] == [True] and (ending := next(filter(op.endswith, _RANK_BY_ENDING), None)):
            return _RANK_BY_ENDING[ending], "float32"
        if any(reads) and op not in _CHANGES_RANK and op != "embedding":
            derived.update(each.unique() for each in node.outputs())
    return None


def from_use(module: Any) -> Iterator[Arguments]:
    """Guesses, the likeliest first. A tensor that no op tells about is float32."""
    graph = forward_of(module).inlined_graph
    values = list(graph.inputs())[isinstance(module, torch.jit.ScriptModule) :]
    told = [_told_by_use(graph, value) for value in values]
    for untold_rank in (2, 3, 4, 1):

        def missing(position: int, annotation: str, untold_rank: int = untold_rank) -> TensorType:
            if annotation not in ("Tensor", "Optional[Tensor]"):
                raise Error(f"input {position} is a {annotation}, so it needs an example")
            rank, dtype = told[position] or (untold_rank, "float32")
            return TensorType((-1,) * rank, dtype)

        yield _completed(module, {}, missing)
