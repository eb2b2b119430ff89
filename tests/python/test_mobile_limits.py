"""ncnn and MNN files at and past the readers' limits. No converter writes such files."""

import flatbuffers
import numpy as np
from memory_cap import refusals_under_cap

import lazulite as lz

BINARY, CONST, INPUT, RELU, WHILE, IF = 7, 11, 34, 69, 600, 601
INT32, BOOL = 3, 10


def param(*lines, count=None):
    count = count or len(lines) + 1
    return "\n".join(["7767517", f"{count} {count}", "Input x 0 1 x 0=2", *lines, "\0"]).encode()


def flatbuffer(root):
    """A dictionary is a table, by field number. An object that occurs twice is written once."""
    builder, written = flatbuffers.Builder(), {}

    def offset_of(value):
        if id(value) not in written:
            written[id(value)] = write(value)
        return written[id(value)]

    def write(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            targets = np.int64([offset_of(each) for each in value])
            # Offsets count from the buffer's end. All at once, since a list may have a million entries.
            builder.Prep(4, 0)
            return builder.CreateNumpyVector(
                np.uint32(builder.Offset() + 4 * np.arange(len(value), 0, -1) - targets)
            )
        offsets = {field: offset_of(each) for field, each in value.items() if not isinstance(each, int)}
        builder.StartObject(max(value, default=0) + 1)
        for field, each in value.items():
            if field in offsets:
                builder.PrependUOffsetTRelativeSlot(field, offsets[field], None)
            else:
                builder.PrependInt32Slot(field, each, None)
        return builder.EndObject()

    builder.Finish(write(root))
    return bytes(builder.Output())


def op(kind, inputs, outputs, settings=None):
    return {0: np.int32(inputs), 2: settings or {}, 4: np.int32(outputs), 5: kind}


def input_op(output, shape, dtype=1):
    return op(INPUT, [], [output], {0: np.int32(shape), 1: dtype})


def constant(output, number):
    return op(CONST, [], [output], {2: INT32, 5: np.int32([number])})


def net(ops, subgraphs=(), names="xyzuv"):
    return flatbuffer({3: ops, 4: ["y"], 7: list(names), 10: list(subgraphs)})


def branch(then, otherwise, condition=0):
    """Both branches get x, and give y."""
    return op(IF, [condition, 0], [1], {0: then, 1: otherwise, 2: [{}, {0: ["x"]}], 3: [{0: ["y", "y"]}]})


def subgraph(name, *ops):
    return {0: name, 1: np.int32([0]), 2: np.int32([1]), 3: ["x", "y"], 4: list(ops)}


def nested_branches(depth, both=False):
    """The last level gives the ReLU of x, and so does every other branch unless `both` go on."""
    calls = [branch(str(level), str(level if both else depth)) for level in range(1, depth + 1)]
    levels = [subgraph(str(level), calls[level]) for level in range(1, depth)]
    return net([input_op(0, [1]), calls[0]], [*levels, subgraph(str(depth), op(RELU, [0], [1]))])


def nested_loops(depth, rounds):
    """The innermost body adds its round to x. Each graph has x, y, a round, a condition and a count."""

    def ops(level):
        if level == depth:
            return [op(BINARY, [0, 2], [1])]
        return [constant(4, rounds), op(WHILE, [4, 4, 0], [1], {1: str(level + 1)})]

    sides = {1: np.int32([2, 3, 0]), 2: np.int32([3, 1]), 3: list("xyzuv")}
    bodies = [{0: str(level), 4: ops(level)} | sides for level in range(1, depth + 1)]
    return net([input_op(0, [1]), *ops(0)], bodies)


def files_past_limits():
    """Each with the words by which it is refused."""
    ones = ",".join(["1"] * 500_000)
    blob = op(CONST, [], [1], {0: np.int32([250_000]), 7: np.zeros(250_000, np.float32)})
    return [
        ("limit of 1000000 layers", param(count=1_000_001)),
        ("limit of 32", param(f'Reshape r 1 1 x y 6="{"neg(" * 500_000}"')),
        ("limit of 16", param(f'Reshape r 1 1 x y 6="{ones}"')),
        ("limit of 16", param(f"Tile t 1 1 x y 2={ones}")),
        (f"limit of {2**48} elements", param(f"MemoryData m 0 1 y 0={2**30} 1={2**30}")),
        ("too short", param(f"MemoryData m 0 1 y 0={2**30} 1=1000")),
        ("limit of 1000000 ops", net([op(RELU, [0], [1])] * 1_000_001)),
        ("limit of 1000000 ops", net([], [subgraph("all", *[op(RELU, [0], [1])] * 100_000)] * 100)),
        ("limit of 4096 bytes", net([], names=["x" * 4097])),
        ("limit of 16", net([input_op(1, [1] * 500_000)])),
        (f"limit of {2**48} elements", net([input_op(1, [2**30, 2**30])])),
        ("unpack past the limit", net([blob] * 100_000)),
        ("unpack past the limit", net([], names=["x" * 4096] * 1_000_000)),
        ("limit of 32", nested_branches(33)),
        ("limit of 256 times its ops", nested_branches(32, both=True)),
        ("limit of 256 times its ops", nested_loops(32, 2)),
    ]


def test_a_file_past_a_limit_is_refused_by_name_under_a_memory_cap(tmp_path):
    causes, files = zip(*files_past_limits(), strict=True)
    paths = [tmp_path / str(number) for number in range(len(files))]
    for path, contents in zip(paths, files, strict=True):
        path.write_bytes(contents)
    for cause, (text, _) in zip(causes, refusals_under_cap(paths), strict=True):
        assert cause in str(text)


def test_branches_nest_up_to_the_limit():
    assert lz.load(nested_branches(32))(np.float32([3])).item() == 3


def test_loops_that_are_too_long_to_unroll_together_stay_loops():
    assert lz.load(nested_loops(2, 40))(np.float32([0])).item() == 40 * sum(range(40))


def test_a_branch_on_a_bool_input_is_not_settled_at_load():
    ops = [input_op(0, [1]), input_op(2, [], BOOL), branch("then", "else", condition=2)]
    sides = [subgraph("then", op(RELU, [0], [1])), subgraph("else", op(BINARY, [0, 0], [1]))]
    model = lz.load(net(ops, sides))
    assert [model(np.float32([3]), np.array(flag)).item() for flag in (True, False)] == [3, 6]
