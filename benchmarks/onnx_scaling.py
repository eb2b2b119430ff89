"""Shows how the CPU time to load and to write an ONNX file grows with its nodes."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx.parser

import lazulite as lz
from growth import compare_sizes

PHASES = ("load", "write")
CONSTANTS = """int64[1] first = {0}, int64[2] rest = {-1, 4}, float one = {1}, float half = {0.5},
    float two = {2}, float root = {1.4142135}, float small = {1e-5}"""


def model(body: str, batch: str = "1", length: str = "32", weights: str = "") -> str:
    """`body` goes from x0 to y."""
    return f"""<ir_version: 10, opset_import: ["": 17]>
        graph (float[{batch}, {length}, 4] x0) => (y) <{weights} {CONSTANTS}> {{ {body} }}"""


def repeated(block: str, nodes: int) -> str:
    """Each line of `block` is a node. In it # is the block's number, and `next` its result."""
    count = nodes // len(block.strip().splitlines())
    blocks = (block.replace("#", str(i)).replace("next", f"x{i + 1}") for i in range(count))
    return "\n".join(blocks) + f" y = Identity(x{count})"


def chain(nodes: int) -> str:
    return model(repeated("next = Tanh(x#)", nodes))


def wide(nodes: int) -> str:
    parts = ", ".join(f"a{i}" for i in range(nodes))
    branches = "\n".join(f"b{i} = Tanh(a{i})" for i in range(nodes))
    body = f"{parts} = Split<axis = 1>(x0) {branches} y = Concat<axis = 1>({parts.replace('a', 'b')})"
    return model(body, length=str(32 * nodes))


def initializers(nodes: int) -> str:
    weights = "".join(f"float[4] weight{i} = {{0.1, 0.2, 0.3, 0.4}}, " for i in range(nodes))
    return model(repeated("next = Mul(x#, weight#)", nodes), weights=weights)


def shapes(nodes: int) -> str:
    block = """shape# = Shape(x#)
        batch# = Gather(shape#, first)
        target# = Concat<axis = 0>(batch#, rest)
        next = Reshape(x#, target#)"""
    return model(repeated(block, nodes), batch="N", length="L")


def patterns(nodes: int) -> str:
    """A layer norm, attention and GELU, each taken apart."""
    block = """mean# = ReduceMean<axes = [-1]>(x#)
        centred# = Sub(x#, mean#)
        square# = Pow(centred#, two)
        variance# = ReduceMean<axes = [-1]>(square#)
        spread# = Add(variance#, small)
        deviation# = Sqrt(spread#)
        query# = Div(centred#, deviation#)
        key# = Transpose<perm = [0, 2, 1]>(query#)
        product# = MatMul(query#, key#)
        scores# = Mul(product#, half)
        shares# = Softmax(scores#)
        mixed# = MatMul(shares#, query#)
        argument# = Div(mixed#, root)
        erf# = Erf(argument#)
        gate# = Add(erf#, one)
        gated# = Mul(mixed#, gate#)
        next = Mul(gated#, half)"""
    return model(repeated(block, nodes), length="L")


GRAPHS: list[Callable[[int], str]] = [chain, wide, initializers, shapes, patterns]


def seconds_of(graph: Callable[[int], str], nodes: int, folder: Path) -> tuple[float, float]:
    path = folder / "model.onnx"
    path.write_bytes(onnx.parser.parse_model(graph(nodes)).SerializeToString())
    start = time.process_time()
    module = lz.load(path)
    loaded = time.process_time()
    lz.save(module, path)
    return loaded - start, time.process_time() - loaded


if __name__ == "__main__":
    compare_sizes(
        "onnx_scaling", __doc__, PHASES, {each.__name__: partial(seconds_of, each) for each in GRAPHS}
    )
