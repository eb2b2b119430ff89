"""Shows how the CPU time to load and to write an ONNX file grows with its nodes."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx.parser

import lazulite as lz

# Of the time for each node, from the small graph to the large. The large one outgrows the caches.
MOST_GROWTH = 2.5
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


def seconds_of(text: str, path: Path) -> tuple[float, float]:
    """To load it, and to write it again."""
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
    start = time.process_time()
    module = lz.load(path)
    loaded = time.process_time()
    lz.save(module, path)
    return loaded - start, time.process_time() - loaded


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench onnx_scaling", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=(10_000, 100_000), metavar=("FEW", "MANY"))
    few, many = parser.parse_args().nodes
    lz.set_num_threads(1)
    worst = 0.0
    print(f"seconds at {few:,} / {many:,} nodes\n{'':12}{'load':>16}{'write':>16}")
    with tempfile.TemporaryDirectory() as folder:
        for graph in GRAPHS:
            small, large = (seconds_of(graph(nodes), Path(folder, "model.onnx")) for nodes in (few, many))
            pairs = list(zip(small, large, strict=True))
            cells = (f"{first:.3f} / {second:.2f}".rjust(16) for first, second in pairs)
            print(graph.__name__.ljust(12), *cells, sep="", flush=True)
            worst = max(worst, *(second / many / (first / few) for first, second in pairs))
    print(f"The time for each node grows at most {worst:.1f} times.")
    if worst > MOST_GROWTH:
        sys.exit("that is not linear")


if __name__ == "__main__":
    main()
