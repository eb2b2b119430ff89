"""Describes a TorchScript graph in the JSON of `torch.export`, which the table of ATen converters reads."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from lazulite._torchscript_archive import TensorType

Json = dict[str, Any]
_SCALAR_KINDS = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
_OBJECT_OPS = {"prim::GetAttr": "aten::__getitem__", "prim::SetAttr": "aten::_set_item"}


def forward_of(module: Any) -> Any:
    """The method, whatever else the file calls by that name. A function stands for itself."""
    return module._c._get_method("forward") if isinstance(module, torch.jit.ScriptModule) else module


def nodes_of(block: Any) -> Iterator[Any]:
    """All of them in their order, with those of inner blocks."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes_of(inner)


def _reference(value: Any) -> Json:
    return {"as_name": value if isinstance(value, str) else value.debugName()}


def _node(op: str, arguments: list[tuple[str, Json]], outputs: list[Json]) -> Json:
    return {
        "target": op,
        "inputs": [{"name": name, "arg": arg} for name, arg in arguments],
        "outputs": outputs,
    }


def _argument_names(node: Any) -> list[str]:
    schema = node.schema()
    names = [each.name for each in torch._C.parse_schema(schema).arguments] if "::" in schema else []
    return names + [""] * (node.inputsSize() - len(names))


def _constant_of(output: Any) -> Any:
    if output.type().kind() == "FunctionType":
        return None
    value = output.toIValue()
    # Tracing stores the 0.5 of `x * 0.5` as a float64 tensor, which must not widen the result.
    is_real = isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype == torch.float64
    return value.item() if is_real and all(use.offset == 1 for use in output.uses()) else value


class GraphDescription:
    """The graph's inputs are `weights`, then `input_types`. Attributes of modules are read at once."""

    def __init__(self, module: Any, arguments: dict[str, Any]) -> None:
        """`arguments` has a `TensorType`, a constant or a container of these for each one of `forward`."""
        self.weights: list[tuple[list[str], Any, str, bool]] = []
        self.input_types: list[tuple[str, tuple[int, ...], str]] = []
        self._positions: dict[Any, int] = {}
        self._objects: dict[int, Any] = {}
        self._nodes: list[Json] = []
        self._made = 0
        graph = forward_of(module).inlined_graph
        parameters = list(graph.inputs())
        # Freezing turns the weights into constants, which are then told apart by their use.
        self._constant_kind = "constant"
        if isinstance(module, torch.jit.ScriptModule):
            self._objects[parameters.pop(0).unique()] = module._c
            self._constant_kind = "constant" if module._c.hasattr("training") else ""
            for name, tensor in module.named_parameters(remove_duplicate=False):
                self._weight(tensor, "parameter", name)
            for name, tensor in module.named_buffers(remove_duplicate=False):
                self._weight(tensor, "buffer", name)
        for parameter, (name, given) in zip(parameters, arguments.items(), strict=True):
            self._define(parameter, self._argument(given, name))
        self.graph = self._block(graph)
        self.graph["inputs"] = [_reference(f"#{i}") for i in range(len(self.weights))]
        self.graph["inputs"] += [_reference(f"#{name}:") for name, _, _ in self.input_types]

    def _weight(self, tensor: Any, kind: str, name: str | None = None) -> Json:
        place = (tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride())
        if place not in self._positions:
            self._positions[place] = len(self.weights)
            contents = tensor.detach().cpu().contiguous()
            self.weights.append(([], contents, kind, tensor.requires_grad or kind != "parameter"))
        position = self._positions[place]
        names = self.weights[position][0]
        if name or not names:
            names.append(name or f"constant_{position}")
        return _reference(f"#{position}")

    def _made_by(self, op: str, arguments: list[Json]) -> Json:
        self._made += 1
        output = _reference(f"#made{self._made}")
        self._nodes.append(_node(op, [("", each) for each in arguments], [output]))
        return output

    def _argument(self, value: Any, name: str = "") -> Json:
        if isinstance(value, TensorType):
            self.input_types.append((name, value.shape, value.dtype))
            return _reference(f"#{name}:")
        if isinstance(value, torch.Tensor):
            return self._weight(value, self._constant_kind if value.dim() > 0 else "constant")
        if isinstance(value, list | tuple):
            items = [self._argument(item, f"{name}_{i}") for i, item in enumerate(value)]
            return self._made_by("prim::ListConstruct", items)
        if isinstance(value, dict):
            parts = [self._argument(part, str(key)) for key, item in value.items() for part in (key, item)]
            return self._made_by("prim::DictConstruct", parts)
        if isinstance(value, float) and not math.isfinite(value):
            return {"as_float": str(value)}
        if value is None:
            return {"as_none": True}
        if type(value) in _SCALAR_KINDS:
            return {_SCALAR_KINDS[type(value)]: value}
        # Printing an object of the file's own would run its `__str__`.
        return {"as_string": "cpu" if isinstance(value, torch.device) else type(value).__name__}

    def _define(self, output: Any, argument: Json) -> None:
        op = (
            "aten::item" if output.type().kind() in ("IntType", "FloatType", "BoolType") else "prim::Constant"
        )
        self._nodes.append(_node(op, [("", argument)], [_reference(output)]))

    def _block(self, block: Any) -> Json:
        for node in block.nodes():
            self._add(node)
        nodes, self._nodes = self._nodes, []
        inputs, outputs = map(_reference, block.inputs()), map(self._input, block.outputs())
        return {"inputs": list(inputs), "nodes": nodes, "outputs": list(outputs)}

    def _input(self, value: Any) -> Json:
        return {"as_string": "a module"} if value.unique() in self._objects else _reference(value)

    def _resolve(self, output: Any, value: Any) -> None:
        if isinstance(value, torch._C.ScriptObject | torch._C.ScriptModule):
            self._objects[output.unique()] = value
        else:
            self._define(output, self._argument(value))

    def _add(self, node: Any) -> None:
        op, inputs = node.kind(), list(node.inputs())
        if op == "prim::Constant":
            return self._resolve(node.output(), _constant_of(node.output()))
        if op == "prim::GetAttr" and inputs[0].unique() in self._objects:
            # The converters make dropout and batch norm follow the loaded model's mode.
            name = node.s("name")
            return self._resolve(
                node.output(), name != "training" and self._objects[inputs[0].unique()].getattr(name)
            )

        arguments = list(zip(_argument_names(node), map(self._input, inputs), strict=False))
        outputs = [_reference(each) for each in node.outputs()]
        uses = node.output().uses() if op == "aten::split" else []
        if len(uses) == 1 and uses[0].user.kind() == "prim::ListUnpack":
            # How many parts there are may follow from nothing else.
            names = [{"name": f"{node.output().debugName()}#{i}"} for i in range(uses[0].user.outputsSize())]
            self._nodes.append(_node(op, arguments, [{"as_tensors": names}]))
            op, arguments = "prim::Constant", [("", {"as_tensors": names})]
        elif op in ("prim::Enter", "prim::Exit") and str(inputs[0].type()).endswith(".no_grad"):
            before = _reference(inputs[0].debugName() + "#before")
            arguments, outputs = (
                ([("", {"as_bool": False})], [before]) if op == "prim::Enter" else ([("", before)], [])
            )
            op = "aten::set_grad_enabled"
        elif op == "prim::CreateObject":
            op = "prim::DictConstruct"
        elif op in _OBJECT_OPS and inputs[0].unique() not in self._objects:
            op = _OBJECT_OPS[op]
            arguments.insert(1, ("", {"as_string": node.s("name")}))
        elif op == "prim::isinstance":
            arguments.append(("types", {"as_strings": [each.annotation_str for each in node.tys("types")]}))
        elif op == "prim::ConstantChunk":
            arguments += [(name, {"as_int": node.i(name)}) for name in ("chunks", "dim")]

        outer = self._nodes
        for block in node.blocks():
            self._nodes = []
            arguments.append(("", {"as_graph": {"graph": self._block(block)}}))
        self._nodes = outer
        self._nodes.append(_node(op, arguments, outputs))
        return None
