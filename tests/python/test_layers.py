"""Each layer has PyTorch's parameters, first distributions, outputs and gradients."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
from torch_parity import assert_close

import lazulite as lz

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def uniform(*shape):
    return random.uniform(0.1, 0.9, shape).astype(np.float32)


def flat(result):
    return [leaf for part in result for leaf in flat(part)] if isinstance(result, tuple) else [result]


def converted(library, argument):
    if isinstance(argument, tuple):
        return tuple(converted(library, part) for part in argument)
    return library.tensor(argument) if isinstance(argument, np.ndarray) else argument


def paired(make):
    """The two libraries' layers with the same state, which is moved off its first values."""
    torch.manual_seed(0)
    ours, theirs = make(lz.nn), make(torch.nn)
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_same_layer(ours, theirs, *arguments, **keywords):
    outputs, gradients = {}, {}
    for library, layer in ((lz, ours), (torch, theirs)):
        first = library.tensor(arguments[0], requires_grad=arguments[0].dtype.kind == "f")
        rest = [first if each is arguments[0] else converted(library, each) for each in arguments[1:]]
        results = flat(
            layer(first, *rest, **{name: converted(library, each) for name, each in keywords.items()})
        )
        outputs[library] = [result for result in results if result is not None]
        weights = np.random.default_rng(1)
        loss = sum(
            (y * library.tensor(weights.normal(size=y.shape).astype(np.float32))).sum()
            for y in outputs[library]
        )
        by = [x for x in (first, *layer.parameters()) if x.requires_grad]
        gradients[library] = (
            lz.grad(loss, by) if library is lz else torch.autograd.grad(loss, by, materialize_grads=True)
        )
    for kind, found in (("output", outputs), ("gradient", gradients)):
        for index, pair in enumerate(zip(found[lz], found[torch], strict=True)):
            assert_close(*pair, f"{kind} {index}", 1e-4)
    for name, buffer in ours.named_buffers():
        assert_close(buffer, theirs.get_buffer(name), name, 1e-5)


def case(name, arguments, *inputs, call=None, **settings):
    def make(nn):
        return getattr(nn, name)(*arguments, **settings)

    return pytest.param(make, inputs, call or {}, id=name)


def stack(name):
    def make(nn):
        return getattr(nn, name)(getattr(nn, name + "Layer")(8, 2, 16, 0.0), 2, nn.LayerNorm(8))

    return make


ACTIVATIONS = [
    "ReLU",
    "ReLU6",
    "SELU",
    "SiLU",
    "Mish",
    "Hardsigmoid",
    "Hardswish",
    "Sigmoid",
    "Tanh",
    "Softsign",
    "LogSigmoid",
    "Tanhshrink",
    "GELU",
    "Hardshrink",
    "Softshrink",
    "GLU",
    "Identity",
    "Flatten",
]
SPATIAL = {1: normal(2, 4, 9), 2: normal(2, 4, 7, 6), 3: normal(2, 4, 5, 4, 5)}
SEQUENCE, MEMORY = normal(5, 3, 8), normal(4, 3, 8)
LATER = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [2], [4]])
LABELS = np.array([2, 0, 1, 2])

CASES = [
    *(case(name, (), 4 * normal(3, 2, 4)) for name in ACTIVATIONS),
    *(case(name, (0.3,), normal(3, 4)) for name in ("LeakyReLU", "ELU", "CELU", "Softplus")),
    *(case(name, (-0.2, 0.5), normal(3, 4)) for name in ("Hardtanh", "Threshold")),
    *(case(name, (0,), normal(3, 4)) for name in ("Softmax", "LogSoftmax")),
    case("PReLU", (4,), SPATIAL[1]),
    case("Linear", (8, 3), SEQUENCE),
    case("Linear", (8, 1), normal(0, 8), bias=False),
    case("Embedding", (5, 3), np.array([[4, 1, 1], [0, 4, 2]]), padding_idx=-1),
    *(
        each
        for rank, x in SPATIAL.items()
        for each in (
            case(f"Conv{rank}d", (4, 6, 3, 2, 1), x, groups=2),
            case(f"ConvTranspose{rank}d", (4, 6, 3, 2, 1, 1, 2), x),
            case(f"MaxPool{rank}d", (3, 2, 1), x, ceil_mode=True),
            case(f"AvgPool{rank}d", (2,), x),
            case(f"AdaptiveAvgPool{rank}d", (3,), x),
            case(f"AdaptiveMaxPool{rank}d", (3,), x),
            case(f"BatchNorm{rank}d", (4,), x, momentum=0.3),
            case(f"InstanceNorm{rank}d", (4,), x, affine=True),
            case(f"InstanceNorm{rank}d", (4,), x[0]),
        )
    ),
    *(
        case("Conv2d", (4, 3, (2, 3)), SPATIAL[2], padding="same", dilation=(1, 2), padding_mode=mode)
        for mode in ("zeros", "reflect", "replicate", "circular")
    ),
    case("Conv2d", (4, 3, 3), SPATIAL[2][0], padding=(1, 2), padding_mode="reflect", bias=False),
    case("Upsample", (), SPATIAL[2], scale_factor=2, mode="bilinear"),
    case("BatchNorm1d", (8,), normal(5, 8), affine=False, track_running_stats=False),
    case("LayerNorm", ((3, 8),), SEQUENCE),
    case("LayerNorm", (8,), SEQUENCE, bias=False),
    case("RMSNorm", (8,), SEQUENCE),
    case("GroupNorm", (2, 4), SPATIAL[2]),
    *(
        each
        for name in ("LSTM", "GRU", "RNN")
        for each in (
            case(name, (8, 6, 2), SEQUENCE, bidirectional=True),
            case(name, (8, 6), SEQUENCE, batch_first=True, bias=False),
            case(name, (8, 6), SEQUENCE[0], batch_first=True),
        )
    ),
    case("LSTM", (8, 6, 2), SEQUENCE, (normal(2, 3, 6), normal(2, 3, 6))),
    case("RNN", (8, 6), SEQUENCE[0], normal(2, 6), nonlinearity="relu", bidirectional=True),
    case(
        "MultiheadAttention",
        (8, 2),
        SEQUENCE,
        SEQUENCE,
        SEQUENCE,
        call={"key_padding_mask": PADDING, "attn_mask": LATER},
    ),
    case(
        "MultiheadAttention",
        (8, 2),
        SEQUENCE,
        MEMORY,
        MEMORY,
        call={"attn_mask": normal(6, 5, 4), "average_attn_weights": False},
    ),
    case(
        "MultiheadAttention",
        (8, 4),
        SEQUENCE,
        normal(5, 2, 3),
        normal(5, 2, 7),
        kdim=3,
        vdim=7,
        batch_first=True,
        bias=False,
    ),
    case("MultiheadAttention", (8, 2), normal(4, 8), normal(5, 8), normal(5, 8), PADDING[1]),
    case("TransformerEncoderLayer", (8, 2, 16, 0.0), SEQUENCE, LATER, PADDING),
    case(
        "TransformerEncoderLayer",
        (8, 2, 16, 0.0, "gelu"),
        SEQUENCE,
        norm_first=True,
        batch_first=True,
        bias=False,
    ),
    case(
        "TransformerDecoderLayer",
        (8, 2, 16, 0.0),
        SEQUENCE,
        MEMORY,
        LATER,
        call={"memory_key_padding_mask": PADDING[:, :4], "tgt_is_causal": True},
    ),
    pytest.param(stack("TransformerEncoder"), (SEQUENCE, LATER), {}, id="TransformerEncoder"),
    pytest.param(
        stack("TransformerDecoder"), (SEQUENCE, MEMORY), {"tgt_mask": LATER}, id="TransformerDecoder"
    ),
    pytest.param(
        lambda nn: nn.Sequential(nn.Linear(8, 4), nn.ReLU(inplace=True), nn.Linear(4, 2)),
        (SEQUENCE,),
        {},
        id="Sequential",
    ),
    case("CrossEntropyLoss", (), normal(4, 3), LABELS, ignore_index=0, label_smoothing=0.1),
    case("NLLLoss", (), normal(4, 3), LABELS, reduction="sum"),
    *(
        case(name, (), uniform(4, 3), uniform(4, 3), reduction="none")
        for name in (
            "BCELoss",
            "BCEWithLogitsLoss",
            "MSELoss",
            "L1Loss",
            "HuberLoss",
            "SmoothL1Loss",
            "KLDivLoss",
        )
    ),
    case("CosineEmbeddingLoss", (0.1,), normal(4, 3), normal(4, 3), np.array([1, -1, -1, 1])),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "inputs", "keywords"), CASES)
def test_a_layer_matches_pytorch(make, inputs, keywords):
    ours, theirs = paired(make)
    for training in (True, False):
        assert_same_layer(ours.train(training), theirs.train(training), *inputs, **keywords)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "inputs", "keywords"), CASES)
def test_a_layer_survives_copying_and_pickling(make, inputs, keywords):
    layer, inputs = make(lz.nn), converted(lz, inputs)
    expected = flat(layer(*inputs, **keywords))[0].numpy()
    for copied in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert repr(copied) == repr(layer)
        np.testing.assert_array_equal(flat(copied(*inputs, **keywords))[0].numpy(), expected)


def test_the_ctc_layer_matches_pytorch():
    # Only the value: PyTorch's gradient assumes a log-softmax below the loss.
    arguments = (np.log(uniform(6, 2, 3)), np.array([[0, 1], [1, 1]]), np.array([6, 5]), np.array([2, 1]))
    assert_close(
        lz.nn.CTCLoss(blank=2)(*arguments),
        torch.nn.CTCLoss(blank=2)(*converted(torch, arguments)),
        "loss",
        1e-5,
    )


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_lengths_act_like_a_packed_sequence(name):
    ours, theirs = paired(lambda nn: getattr(nn, name)(8, 6, 2, bidirectional=True))
    lengths = np.array([5, 2, 4])
    rnn = torch.nn.utils.rnn
    packed, state = theirs(rnn.pack_padded_sequence(torch.tensor(SEQUENCE), lengths, enforce_sorted=False))
    expected = flat((rnn.pad_packed_sequence(packed)[0], state))
    for pair in zip(flat(ours(SEQUENCE, lengths=lengths)), expected, strict=True):
        assert_close(*pair, name, 1e-5)


@pytest.mark.parametrize(
    ("name", "shape", "whole_axes"),
    [
        ("Dropout", (80, 50), ()),
        ("Dropout1d", (4000, 3), (1,)),
        ("Dropout2d", (80, 50, 2, 2), (2, 3)),
        ("Dropout3d", (80, 50, 2, 1, 2), (2, 3, 4)),
    ],
)
def test_dropout_drops_its_share_in_training_only(name, shape, whole_axes):
    layer, x = getattr(lz.nn, name)(0.2), np.ones(shape, np.float32)
    kept = layer(x).numpy().mean(whole_axes)
    assert set(np.unique(kept)) == {0, 1.25}
    assert (kept == 0).mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_array_equal(layer.eval()(x).numpy(), x)


def assert_same_distribution(ours, theirs, what):
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    expected = theirs.detach().numpy()
    slack = 10 * expected.std() / np.sqrt(expected.size) + 1e-7
    np.testing.assert_allclose(
        np.quantile(ours.numpy(), shares), np.quantile(expected, shares), atol=slack, err_msg=what
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (50, 400)),
        ("Conv2d", (8, 400, 3, 1, 0, 1, 2)),
        ("ConvTranspose1d", (8, 400, 3)),
        ("Embedding", (100, 50)),
        ("LSTM", (20, 100)),
        ("MultiheadAttention", (64, 2)),
        ("BatchNorm2d", (4,)),
    ],
)
def test_a_layer_starts_from_pytorchs_distributions(name, arguments):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments)
    for path, parameter in getattr(lz.nn, name)(*arguments).named_parameters():
        assert_same_distribution(parameter, theirs.get_parameter(path), path)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("zeros_", ()),
        ("ones_", ()),
        ("constant_", (0.3,)),
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", (0, 1, -0.5, 2)),
        ("trunc_normal_", (1, 0.5, -1, 0)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("orthogonal_", (2,)),
    ],
)
def test_an_initialiser_draws_from_pytorchs_distribution(name, arguments):
    torch.manual_seed(0)
    ours = getattr(lz.nn.init, name)(lz.parameter(normal(200, 30, 3)), *arguments)
    assert_same_distribution(ours, getattr(torch.nn.init, name)(torch.empty(200, 30, 3), *arguments), name)


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_orthogonal_and_identity_matrices(shape):
    matrix = lz.nn.init.orthogonal_(lz.parameter(normal(*shape))).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, rtol=1e-5)
    np.testing.assert_array_equal(lz.nn.init.eye_(lz.parameter(matrix)).numpy(), np.eye(*shape))


def test_a_sequential_can_be_indexed_sliced_and_changed():
    net = lz.nn.Sequential({"a": lz.nn.Linear(2, 3), "b": lz.nn.Tanh()}).append(lz.nn.Linear(3, 4))
    net[-1] = lz.nn.Linear(3, 5)
    assert [type(layer).__name__ for layer in net] == ["Linear", "Tanh", "Linear"]
    assert (len(net), net(normal(1, 2)).shape, net[:2](normal(1, 2)).shape) == (3, (1, 5), (1, 3))
    assert net[0] is net.a
    with pytest.raises(IndexError):
        net[3]


def test_a_block_takes_a_function_as_its_activation():
    def make(nn):
        return nn.TransformerEncoderLayer(8, 2, 16, 0.0, functools.partial(nn.functional.elu, alpha=0.5))

    assert_same_layer(*paired(make), SEQUENCE)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: lz.nn.Conv2d(5, 4, 3, groups=2), "5 channels do not split evenly into 2 groups"),
        (lambda: lz.nn.Conv2d(4, 4, (3, 3, 3)), "1 or 2 sizes"),
        (lambda: lz.nn.Linear(-1, 4), "at least 0"),
        (lambda: lz.nn.Dropout(1.5), "from 0 to 1"),
        (lambda: lz.nn.MultiheadAttention(10, 4), "into 4 heads"),
        (lambda: lz.nn.TransformerEncoderLayer(8, 2, activation="rleu"), "there are identity, relu"),
        (lambda: lz.nn.LayerNorm(5, elementwise_affine=False)(SEQUENCE), r"needs the sizes \[5\]"),
        (lambda: lz.nn.GRU(8, 6, 2)(SEQUENCE, normal(1, 3, 6)), r"layers \* directions"),
    ],
)
def test_a_mistake_is_named(build, cause):
    with pytest.raises(lz.Error, match=cause):
        build()


@pytest.mark.parametrize("name", ["ReLU", "Dropout", "Dropout1d"])
@pytest.mark.parametrize("inplace", [False, True])
def test_an_inplace_layer_changes_its_input_but_no_earlier_expression(name, inplace):
    x = -lz.ones(64, 4)
    doubled = x * 2
    result = getattr(lz.nn, name)(inplace=inplace)(x)
    assert (result.tolist() == x.tolist()) == inplace
    assert doubled.sum().item() == -512


@pytest.mark.parametrize(("name", "shape"), [("dropout1d", (64, 5)), ("dropout3d", (64, 5, 2, 2))])
def test_channel_dropout_takes_a_sample_without_its_batch_axis(name, shape):
    channels = getattr(lz.nn.functional, name)(lz.ones(shape)).numpy().reshape(64, -1)
    assert {frozenset(channel) for channel in channels} == {frozenset([0]), frozenset([2])}


@pytest.mark.parametrize("format_", ["bfloat16", "int8", "int4"])
def test_a_narrow_layer_still_knows_its_sizes(format_):
    linear, conv, table = lz.nn.Linear(7, 3), lz.nn.Conv2d(6, 4, (3, 1), 2, groups=2), lz.nn.Embedding(9, 5)
    assert lz.narrow_weights(lz.nn.Sequential(linear, conv, table), format_) == 3
    assert (linear.in_features, linear.out_features) == (7, 3)
    assert (conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride) == (6, 4, (3, 1), (2, 2))
    assert (table.num_embeddings, table.embedding_dim) == (9, 5)
