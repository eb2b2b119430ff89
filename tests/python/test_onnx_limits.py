"""An ONNX file past a limit is refused, by a message that names it, in a process that may have 1 GB."""

import onnx
from memory_cap import refusals_under_cap
from onnx import helper
from test_onnx_reader import functions, parse


def field(number, contents):
    """A message as a field of another. Protobuf itself would build neither so many nor so deep."""
    size, length = len(contents), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def with_graph(graph):
    return onnx.ModelProto(ir_version=10).SerializeToString() + field(7, graph)


def in_subgraphs(depth, graph=b""):
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return graph


def with_weight(shape):
    model = parse("(float[2] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=shape, raw_data=b"four")
    return model.SerializeToString()


def with_input(shape):
    model = parse("() => (y) { y = Neg(x) }")
    model.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape))
    return model.SerializeToString()


def test_a_file_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    nodes = field(1, b"") * 10_000_000
    doubling = functions(28, lambda i: f"a = local.F{i + 1}(x) y = local.F{i + 1}(a)")
    chained = functions(31, lambda i: f"y = local.F{i + 1}(x)")
    filled = "() => (y) <int64[2] shape = {1073741824, 1073741824}> { y = ConstantOfShape(shape) }"
    cases = [
        (with_graph(nodes), "more nodes than the limit of 1000000"),
        (with_graph(in_subgraphs(2, nodes)), "more nodes than the limit of 1000000"),
        (parse(doubling).SerializeToString(), "more nodes than the limit of 1000000"),
        (with_graph(in_subgraphs(1000)), "nest deeper than the limit of 30"),
        (parse(chained).SerializeToString(), "nest deeper than the limit of 30"),
        (with_weight([1] * 17), "rank 17 is past the limit of 16"),
        (with_input([1] * 17), "rank 17 is past the limit of 16"),
        (with_weight([2**25] * 2), f"more than the limit of {2**48} elements"),
        (with_input([2**25] * 2), f"more than the limit of {2**48} elements"),
        (parse(filled).SerializeToString(), f"more than the limit of {2**48} elements"),
        (with_weight([2**20] * 2), "it has 4 bytes"),
        (with_graph(b""), "larger than 2 GB"),
    ]
    paths = [tmp_path / f"{i}.onnx" for i in range(len(cases))]
    for path, (contents, _) in zip(paths, cases, strict=True):
        path.write_bytes(contents)
    with paths[-1].open("ab") as sparse:
        sparse.truncate(2**31)
    for (text, _), (_, cause) in zip(refusals_under_cap(paths), cases, strict=True):
        assert cause in text


def test_subgraphs_may_nest_as_deep_as_the_limit(tmp_path):
    body = "y0 = Neg(x)"
    for i in range(30):
        otherwise = f"else_branch = e () => (float[2] z{i}) {{ z{i} = Abs(x) }}"
        body = f"y{i + 1} = If(c) <then_branch = t () => (float[2] y{i}) {{ {body} }}, {otherwise}>"
    path = tmp_path / "deep.onnx"
    path.write_bytes(parse(f"(float[2] x, bool c) => (y30) {{ {body} }}").SerializeToString())
    assert refusals_under_cap([path])[0][0] is None
