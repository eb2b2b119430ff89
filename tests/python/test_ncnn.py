"""ncnn files written here, layer by layer, against the ncnn package; and the reader's errors."""

import struct

import numpy as np
import pytest
from comparing import as_arrays, assert_same
from mobile_checks import assert_matches_singly_and_in_a_batch, assert_tunes_and_converts
from ncnn_reference import run_ncnn

import lazulite as lz

RANDOM = np.random.default_rng(0)


def plain(count, low=-1.0):
    return RANDOM.uniform(low, 1, count).astype(np.float32).tobytes()


def tagged(count):
    return bytes(4) + plain(count)


def padded(data):
    return data + bytes(-len(data) % 4)


def half(count):
    return struct.pack("<I", 0x01306B47) + padded(RANDOM.uniform(-1, 1, count).astype(np.float16).tobytes())


def codes(count):
    return struct.pack("<I", 0x000D4B38) + padded(RANDOM.integers(-127, 128, count, np.int8).tobytes())


def table(count):
    return struct.pack("<I", 1) + plain(256) + padded(RANDOM.integers(0, 256, count, np.uint8).tobytes())


def floats(*values):
    return np.float32(values).tobytes()


def param_text(*lines):
    blobs = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])


def input_line(index, shape):
    ids = {1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(shape)]
    return f"Input in{index} 0 1 in{index} " + " ".join(f"{i}={n}" for i, n in zip(ids, shape, strict=True))


def one_layer(layer, shapes, outputs=1):
    kind, _, settings = layer.partition(" ")
    blobs = [f"in{i}" for i in range(len(shapes))] + [f"out{i}" for i in range(outputs)]
    line = f"{kind} layer {len(shapes)} {outputs} {' '.join(blobs)} {settings}"
    return param_text(*(input_line(i, shape) for i, shape in enumerate(shapes)), line)


def write(folder, text, weights=b""):
    (folder / "model.param").write_bytes(text.encode())
    (folder / "model.bin").write_bytes(weights)
    return folder / "model.param"


def from_memory(text, weights=b""):
    return lz.load(text.encode() + b"\0" + weights)


def draw(rng, shapes):
    return [[rng.uniform(-2, 2, (1, *shape)).astype(np.float32) for shape in shapes] for _ in range(4)]


IMAGE, ROWS, VOLUME = (4, 6, 7), (5, 4), (2, 4, 5, 6)
ACTIVATIONS = ["1", "2 -23310=1,0.1", "3 10=-0.5,0.7", "4", "5", "6 -23310=2,0.2,0.5"]
# Each is a layer with its parameters, its inputs' shapes, and then its weights and its count of outputs.
LAYERS = [
    *[(kind, [IMAGE]) for kind in "AbsVal BNLL Erf GELU Mish SELU Sigmoid Softplus Swish TanH Noop".split()],
    *[(f"{kind} 0=0.3", [ROWS]) for kind in "CELU ELU ReLU Threshold Dropout HardSigmoid HardSwish".split()],
    *[(f"UnaryOp 0={op}", [ROWS]) for op in (0, 1, 2, 3, 4, 7, 9, 10, 14, 16, 18, 19, 20, 21, 22, 23, 24)],
    *[(f"BinaryOp 0={op}", [ROWS, ROWS]) for op in (0, 1, 2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 14, 15, 16)],
    *[("BinaryOp 0=1", [IMAGE, other]) for other in [(4,), (4, 6), (1, 6, 1), (1,)]],
    *[(f"Reduction 0={op} 1=0 -23303=2,0,2 5=1", [IMAGE]) for op in (0, 1, 2, 3, 4, 5, 6, 7, 8, 10)],
    *[(f"Permute 0={order}", [VOLUME]) for order in (1, 7, 14, 23)],
    *[
        (f"Convolution 0=3 1=3 4=1 5=1 6=108 9={each}", [IMAGE], tagged(108) + plain(3))
        for each in ACTIVATIONS
    ],
    *[("Convolution 0=3 1=1 11=3 6=36", [IMAGE], coded(36)) for coded in (half, table)],
    ("InnerProduct 0=3 2=21", [(7,)], table(21)),
    ("InnerProduct 0=3 2=21", [(7,)], half(21)),
    ("BinaryOp 0=9 1=1 2=1.5", [ROWS]),
    ("Clip 0=-0.5 1=1.0", [ROWS]),
    ("GELU 0=1", [ROWS]),
    ("GLU 0=1", [ROWS]),
    ("Shrink 0=0.0 1=0.7", [ROWS]),
    ("Exp 0=2.0 1=0.5 2=0.1", [ROWS]),
    ("Log 0=10.0 1=0.5 2=3.0", [ROWS]),
    ("Power 0=2.0 1=0.5 2=3.0", [ROWS]),
    ("Eltwise 0=1 -23301=3,0.5,2.0,-1.0", [ROWS] * 3),
    ("Eltwise 0=2", [ROWS] * 2),
    ("Reduction 0=3 2=2.0", [IMAGE]),
    ("Reduction 0=4 1=0 3=1,2 4=1 5=1", [IMAGE]),
    ("Softmax 0=1 1=1", [IMAGE]),
    ("CumulativeSum 0=-1", [IMAGE]),
    ("PReLU 0=4", [IMAGE], plain(4)),
    ("Convolution 0=2 1=2 3=2 4=-233 6=32", [IMAGE], tagged(32)),
    ("Convolution 0=2 1=3 2=2 3=2 4=-234 6=72", [IMAGE], tagged(72)),
    ("Convolution 0=2 1=3 4=1 14=2 15=0 18=0.5 6=72", [IMAGE], tagged(72)),
    ("Convolution 0=2 1=1 6=8", [(4,)], tagged(8)),
    ("ConvolutionDepthWise 0=6 1=3 6=108 7=2", [IMAGE], tagged(108)),
    ("ConvolutionDepthWise1D 0=5 1=3 4=1 6=15 7=5", [ROWS], tagged(15)),
    ("Convolution3D 0=3 1=3 21=2 4=1 24=0 6=108", [VOLUME], tagged(108)),
    ("Deconvolution 0=3 1=3 3=2 4=1 18=1 5=1 6=108 9=1", [IMAGE], tagged(108) + plain(3)),
    ("Deconvolution 0=3 1=3 3=2 4=-233 20=14 21=12 6=108", [IMAGE], tagged(108)),
    ("DeconvolutionDepthWise 0=6 1=2 3=2 6=48 7=2", [IMAGE], tagged(48)),
    ("Deconvolution1D 0=2 1=3 3=2 6=30", [ROWS], tagged(30)),
    ("Deconvolution3D 0=3 1=2 3=2 6=48", [VOLUME], tagged(48)),
    *[
        (f"Pooling 0={kind} 1=3 2=2 {mode}", [IMAGE])
        for kind in (0, 1)
        for mode in ("3=1", "3=1 6=1", "3=1 5=1", "5=2", "5=3", "4=1", "7=1 8=3 18=-233")
    ],
    ("Pooling1D 0=1 1=2 2=2", [ROWS]),
    ("Pooling3D 0=0 1=2 2=2", [VOLUME]),
    *[(f"Interp 0={kind} {to}", [IMAGE]) for kind in (1, 2, 3) for to in ("1=1.5 2=2.5", "3=9 4=11 6=1")],
    ('Interp 0=2 5=1 9="+(1w,1),*(1h,2)"', [IMAGE, ROWS]),
    ("Interp 0=2 2=2.0", [ROWS]),
    ("GridSample 0=1 1=2", [IMAGE, (3, 5, 2)]),
    *[
        (f"{kind} 0=2 1={mode}", [(8, 4, 6)])
        for kind in ("PixelShuffle", "Reorg", "ShuffleChannel")
        for mode in (0, 1)
    ],
    ("BatchNorm 0=4 1=0.01", [IMAGE], plain(8) + plain(4, 0.1) + plain(4)),
    ("Bias 0=4", [IMAGE], plain(4)),
    ("Scale 0=4 1=1", [IMAGE], plain(8)),
    ("GroupNorm 0=2 1=4", [IMAGE], plain(8)),
    ("InstanceNorm 0=4 2=0", [IMAGE]),
    ("LayerNorm 0=7", [IMAGE], plain(14)),
    ("LayerNorm 0=42", [IMAGE], plain(84)),
    ("RMSNorm 0=4", [ROWS], plain(4)),
    *[(f"LRN 0={region} 1=3 2=0.5", [IMAGE]) for region in (0, 1)],
    *[(f"Normalize 0={pixels} 4={1 - pixels} 3=4 9={pixels}", [IMAGE], plain(4)) for pixels in (0, 1)],
    ("InnerProduct 0=3 1=1 2=504 9=4", [IMAGE], tagged(504) + plain(3)),
    ("InnerProduct 0=3 2=12", [ROWS], tagged(12)),
    ("Gemm 0=0.5 1=2.0 2=1 14=1", [ROWS, (5, 3), (4, 3)]),
    ("Gemm 4=1 6=1 7=3 8=4 9=5 10=1 11=1", [ROWS], tagged(15) + tagged(3)),
    ("MatMul 0=1", [IMAGE, (3, 7)]),
    ("MatMul", [IMAGE, (7,)]),
    ("Einsum 0=" + ",".join(str(ord(letter)) for letter in "ik,jk->ij"), [ROWS, (3, 4)]),
    ("RNN 0=3 1=12 2=1", [ROWS], tagged(12) + tagged(3) + tagged(9)),
    ("GRU 0=3 1=72 2=2", [ROWS, (2, 3)], tagged(72) + tagged(24) + tagged(54), 2),
    ("LSTM 0=3 1=48", [ROWS, (1, 1, 3), (1, 1, 3)], tagged(48) + tagged(12) + tagged(36), 3),
    (
        "MultiHeadAttention 0=4 1=2 2=16 3=6 4=6 5=1",
        [ROWS, (3, 6), (5, 3)],
        b"".join(tagged(count) + plain(4) for count in (16, 24, 24, 16)),
    ),
    ("SDPA 5=1", [IMAGE, (2, 3, 7), (2, 3, 5), (1, 6, 3)]),
    *[(f"RotaryEmbed 0={pairs}", [(2, 5, 8), ROWS, ROWS]) for pairs in (0, 1)],
    ("Reshape 0=0 1=-1", [IMAGE]),
    ('Reshape 6="//(0h,2),-1,max(1w,2)"', [IMAGE, ROWS]),
    ("Flatten", [IMAGE]),
    ("Flip 0=0,2", [IMAGE]),
    ("Squeeze -23303=1,1", [(4, 1, 3)]),
    ("ExpandDims 3=0,-1", [ROWS]),
    ("Concat 0=-1", [ROWS, (5, 2)]),
    ("Slice -23300=3,2,-233,-233 1=2", [IMAGE], b"", 3),
    ("Slice 2=1,-2 1=1", [IMAGE], b"", 3),
    ("Crop 9=1,-3 10=-1,-233 11=1,2", [IMAGE]),
    ('Crop 19="1" 20="-(0w,2)" 21="2"', [IMAGE]),
    ("Crop 0=1 1=2 3=3 4=-233 5=-233 7=1", [IMAGE]),
    ("Crop 0=1 1=2", [IMAGE, (4, 3, 2)]),
    ("CopyTo 9=1,-3 11=1,2", [IMAGE, (4, 2, 2)]),
    *[(f"Padding 0=1 1=2 2=3 3=0 4={mode} 5=0.5", [IMAGE]) for mode in (0, 1, 2)],
    ("Padding 0=1 7=1 8=2", [IMAGE]),
    ("Padding 0=1 2=2 6=4", [IMAGE], plain(4)),
    ("Tile 0=1 1=3", [IMAGE]),
    ("Tile 2=2,1,3", [ROWS]),
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
def test_a_layer_matches_ncnn(case, rng, tmp_path):
    layer, shapes, weights, outputs = case + (b"", 1)[len(case) - 2 :]
    path = write(tmp_path, one_layer(layer, shapes, outputs), weights)
    assert_matches_singly_and_in_a_batch(lz.load(path), draw(rng, shapes), run_ncnn(path))


@pytest.mark.parametrize(
    ("layer", "shape", "weights"),
    [
        ("Convolution 0=3 1=3 5=1 6=108 8=2", IMAGE, codes(108) + plain(3) + floats(90, 100, 127, 1)),
        ("ConvolutionDepthWise 0=4 1=3 6=36 7=4 8=1", IMAGE, codes(36) + floats(90, 100, 127, 50, 1)),
        ("InnerProduct 0=3 1=1 2=21 8=2", (7,), codes(21) + plain(3) + floats(90, 100, 127, 1)),
    ],
    ids=["convolution", "depthwise", "inner product"],
)
def test_int8_weights_match_ncnn_on_inputs_that_it_does_not_round(layer, shape, weights, rng, tmp_path):
    path = write(tmp_path, one_layer(layer, [shape]), weights)
    samples = [[np.round(x * 20)] for (x,) in draw(rng, [shape])]
    assert_matches_singly_and_in_a_batch(lz.load(path), samples, run_ncnn(path))


PRIORS = "PriorBox priors 2 1 in0 in1 priors 0=8.0,12.0 1=14.0,20.0 2=2.0,3.0 9=-233 10=-233 13=0.5"
SSD = [
    "Softmax chances 1 1 in3 chances 0=1 1=1",
    "Flatten flat 1 1 chances flat",
    "DetectionOutput found 3 1 in2 flat priors out0 0=4 1=0.45 2=30 3=40 4=0.3",
]
YOLO = "Yolov3DetectionOutput found 2 1 in0 in1 out0 0=3 1=2 2=0.4 4=9.0,7.0,20.0,30.0,12.0,25.0"


@pytest.mark.parametrize(
    ("shapes", "lines"),
    [
        ([(1, 3, 4), (3, 22, 30), (576,), (144, 4)], [PRIORS, *SSD]),
        ([(1, 3, 4), (3, 22, 30), (576,), (144, 4)], [f"{PRIORS} 8=1 14=1 15=1", *SSD]),
        ([(16, 3, 4), (16, 6, 8)], [f"{YOLO} 5=1.0,2.0,0.0,1.0 6=16.0,8.0"]),
    ],
    ids=["ssd", "ssd of mmdetection", "yolo"],
)
def test_detections_match_ncnn(shapes, lines, rng, tmp_path):
    path = write(tmp_path, param_text(*(input_line(i, shape) for i, shape in enumerate(shapes)), *lines))
    model = lz.load(path)
    for inputs in draw(rng, shapes)[:2]:
        assert_same(as_arrays(model(*inputs)), run_ncnn(path)(inputs), 1e-4)


def test_the_layers_of_mmdeploy(rng):
    model = from_memory(
        param_text(
            input_line(0, ROWS),
            "MemoryData k 0 1 k 0=1",
            "MemoryData rows 0 1 rows 0=3",
            "Shape shape 1 1 in0 shape",
            "ConstantOfShape fill 1 1 shape filled 0=1.5",
            "BinaryOp add 2 1 in0 filled out0",
            "TensorSlice cut 1 1 in0 column -23300=1,1 -23301=1,2 -23302=1,2 -23303=1,1",
            "Expand expand 2 1 column shape out1",
            "Gather gather 2 1 in0 rows out2 0=0",
            "TopK best 2 2 in0 k out3 out4",
            "TopK least 1 1 in0 out5 0=0 1=0 3=0",
        ),
        floats(2, 4, 0, 4),
    )

    def expected(inputs):
        (x,) = inputs
        order = np.argsort(-x)[..., :2]
        best = [np.take_along_axis(x, order, 2), order.astype(np.float32), x.argmin(1).astype(np.float32)]
        return [x + 1.5, x[..., 1:2].repeat(4, 2), x[:, [4, 0, 4]], *best]

    assert_matches_singly_and_in_a_batch(model, draw(rng, [ROWS]), expected)
    assert not list(model.parameters())


CLASSIFIER = param_text(
    "Input image 0 1 image",
    "Convolution stem 1 1 image stem 0=4 1=3 4=1 5=1 6=108 9=1",
    "BatchNorm norm 1 1 stem normal 0=4 1=1e-5",
    "Pooling pool 1 1 normal pooled 0=0 4=1",
    "InnerProduct head 1 1 pooled scores 0=2 1=1 2=8",
)
WEIGHTS = half(108) + plain(12) + plain(4, 0.1) + plain(4) + tagged(8) + plain(2)
IMAGES = RANDOM.normal(size=(4, 3, 8, 8)).astype(np.float32)


def test_names_and_types_follow_from_the_layers():
    model = from_memory(CLASSIFIER, WEIGHTS)
    assert model.input_types == {"image": ((-1, 3, -1, -1), lz.float32)}
    assert model.output_names == ["scores"]
    assert [name for name, _ in model.named_buffers()] == ["norm.running_mean", "norm.running_var"]
    assert [name for name, _ in model.named_parameters()][:2] == ["stem.weight", "stem.bias"]
    assert lz.load(CLASSIFIER.encode() + b"\0" + WEIGHTS, outputs=["pooled"])(IMAGES).shape == (4, 4)


def test_it_tunes_and_converts(tmp_path):
    assert_tunes_and_converts(lz.load(write(tmp_path, CLASSIFIER, WEIGHTS)), IMAGES, tmp_path)
    with pytest.raises(lz.FileError, match="the extension picks the format"):
        lz.save(lz.load(tmp_path / "tuned.lz"), tmp_path / "tuned.param")


@pytest.mark.parametrize(
    "text",
    [
        CLASSIFIER.replace("\n", "\r\n"),
        "\ufeff" + CLASSIFIER.replace(" ", " \t").replace("\n", " \n\n"),
        CLASSIFIER.rstrip(),
    ],
    ids=["windows", "mark and blanks", "no last line end"],
)
def test_a_param_loads_as_editors_save_it(text, tmp_path):
    expected = from_memory(CLASSIFIER, WEIGHTS)(IMAGES).numpy()
    renamed = write(tmp_path, text, WEIGHTS).rename(tmp_path / "model.txt")
    for model in (lz.load(renamed), from_memory(text, WEIGHTS)):
        np.testing.assert_array_equal(model(IMAGES).numpy(), expected)


@pytest.mark.parametrize(
    ("text", "weights", "cause"),
    [
        (CLASSIFIER, WEIGHTS[:-4], r'layer "head" \(InnerProduct\): "model.bin" is too short'),
        (
            CLASSIFIER,
            WEIGHTS + bytes(4),
            f'"model.bin" is too long .* {len(WEIGHTS)} of its {len(WEIGHTS) + 4}',
        ),
        (CLASSIFIER[: CLASSIFIER.index("Pooling")], WEIGHTS, "ends after 3 of 5 layers"),
        (CLASSIFIER.replace("0=2", "0=2x"), WEIGHTS, 'line 7: "2x" is not a number'),
        (CLASSIFIER.replace("1 1 normal", "1 1 lost"), WEIGHTS, 'no layer before it gives the blob "lost"'),
        (CLASSIFIER.replace("4=1\n", "4=1 27=3\n"), WEIGHTS, "its parameter 27 is not supported"),
        (CLASSIFIER.replace("6=108", "6=2147483628"), WEIGHTS, "too short"),
        (
            CLASSIFIER.replace("Pooling", "Proposal").replace("BatchNorm", "MVN"),
            WEIGHTS,
            r'not supported: MVN \(node "norm"\), Proposal \(node "pool"\)',
        ),
        (one_layer(f'Reshape 6="{"neg(" * 99}"', [ROWS]), b"", "nests deeper than the limit"),
    ],
    ids=range(9),
)
def test_an_error_names_its_cause(text, weights, cause, tmp_path):
    with pytest.raises(lz.FileError, match=cause):
        lz.load(write(tmp_path, text, weights))


def test_missing_weights_are_explained(tmp_path):
    with pytest.raises(lz.FileError, match="a zero byte"):
        lz.load(CLASSIFIER.encode())
    (tmp_path / "alone.param").write_text(CLASSIFIER)
    with pytest.raises(lz.FileError, match=r'beside it in "alone\.bin"'):
        lz.load(tmp_path / "alone.param")


def test_a_binary_param_is_named_as_such():
    with pytest.raises(lz.FileError, match=r"binary \.param\.bin"):
        lz.load(struct.pack("<3i", 7767517, 2, 2))


@pytest.mark.parametrize(
    ("layer", "weights"), [("Reshape 0=6 1=28", b""), ("InnerProduct 0=2 2=336", tagged(336))], ids=range(2)
)
def test_a_sample_of_twice_the_size_does_not_pass_for_two(layer, weights):
    model = from_memory(one_layer(layer, [IMAGE]), weights)
    assert model(np.ones((3, 4, 7, 6), np.float32)).shape[0] == 3
    with pytest.raises(lz.ShapeError, match="do not fill"):
        model(np.ones((3, 4, 12, 7), np.float32)).numpy()


def test_changed_parameters_give_a_model_or_an_error(rng):
    loaded = 0
    for layer, shapes, *rest in LAYERS:
        words = layer.split()
        words.append(f"{rng.integers(12)}={rng.choice([-233, -1, 0, 1, 2, 7, 2**31 - 1])}")
        try:
            from_memory(one_layer(" ".join(words), shapes, *rest[1:]), *rest[:1])
            loaded += 1
        except lz.Error:
            pass
    assert 0 < loaded < len(LAYERS)


def test_a_custom_layer_reads_its_weights_and_trains(rng):
    nodes = []

    def gain(node):
        nodes.append(node)
        return (
            node.inputs[0] * node.read_weight("gain", [node.attributes["0"]], tagged=True)
            + node.attributes["1"]
        )

    lz.register_converter("ncnn", "Gain", gain)
    try:
        model = from_memory(one_layer("Gain 0=4 1=0.5", [ROWS]), bytes(4) + floats(1, 2, 3, 4))
        assert lz.converted_ops("ncnn")["Gain"] == "registered"
    finally:
        lz.register_converter("ncnn", "Gain", None)
    x = rng.normal(size=(3, *ROWS)).astype(np.float32)
    np.testing.assert_allclose(model(x).numpy(), x * [1, 2, 3, 4] + 0.5, atol=1e-5)
    (gradient,) = lz.grad(model(x).sum(), [dict(model.named_parameters())["layer.gain"]])
    np.testing.assert_allclose(gradient.numpy(), x.sum((0, 1)), atol=1e-5)
    with pytest.raises(lz.Error, match="only while its converter runs"):
        nodes[0].read_weight("late", [1])
