"""The table of ATen converters against PyTorch, in values and gradients, through each form of a model."""

import pytest
import torch
import torch.nn.functional as F
from comparing import as_arrays
from torch import nn
from torch_formats import Function, assert_same_gradients, assert_same_outputs, saved

import lazulite as lz

UNARY = (
    "abs neg sign floor ceil trunc round frac square exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh "
    "erf erfc deg2rad isnan isinf isfinite sigmoid relu logical_not nan_to_num"
).split()
ON_FRACTIONS = "reciprocal sqrt rsqrt log log1p log2 log10 logit asin acos atanh".split()
BINARY = (
    "add sub rsub mul div remainder fmod atan2 maximum minimum max min hypot logaddexp fmax fmin "
    "eq ne lt le gt ge isclose logical_and logical_or logical_xor"
).split()
ACTIVATIONS = (
    "relu6 silu mish selu logsigmoid hardswish hardsigmoid hardtanh gelu leaky_relu elu celu softplus "
    "hardshrink softshrink softsign tanhshrink glu rrelu normalize"
).split()


def arithmetic(x, y):
    whole = (x * 4).long()
    yield from (getattr(torch, name)(x) for name in UNARY)
    yield from (getattr(torch, name)(x.sigmoid()) for name in ON_FRACTIONS)
    yield from (getattr(torch, name)(x, y) for name in BINARY)
    yield from (getattr(F, name)(x) for name in ACTIVATIONS)
    yield torch.add(x, y, alpha=2), torch.rsub(x, 1, alpha=3), 2 / x, 2**x, x**2, x.abs() ** 0.5, x**3
    yield whole / 2, whole * 0.5, whole // 3, whole % 3, whole.div(3, rounding_mode="trunc"), whole.int() + 1
    yield whole & 5, whole | 2, whole ^ 3, ~whole, whole << 1, (x > 0) & (y > 0), (x > 0) + 1
    yield x * y.double().sum(), whole.int() * whole.sum(), x.double().type_as(y), x.to(torch.int8)
    yield x.clamp(-0.5, 0.5), x.clamp(max=y), x.clamp_min(0), x.clamp_max(0.2), whole.clamp(0.5, 2)
    yield torch.where(x > 0, x, 0.5), torch.where(x > 0, 1, 2), x.masked_fill(y > 0, -2), x.lerp(y, 0.3)
    yield x.addcmul(x, y, value=2), x.addcdiv(x, y.exp()), F.gelu(x, approximate="tanh"), F.elu(x, 0.5)
    yield (
        F.threshold(x, 0.1, 3),
        F.prelu(x, y[0, :, 0]),
        F.softplus(x, 2, 1),
        x.round(decimals=1),
    )


def reductions(x, y):
    for name in "sum mean amax amin logsumexp var std".split():
        yield getattr(torch, name)(x, (1, 2)), getattr(torch, name)(x, -1, keepdim=True)
    yield x.sum(), x.prod(1), x.max(), x.min(1), x.max(2, keepdim=True), x.argmax(), x.argmin(1, keepdim=True)
    yield (x > 0).all(1), (x > 0).any(), (x > 0).sum(1), x.sum(1, dtype=torch.float64), x.count_nonzero(1)
    yield (
        x.var(1, correction=0),
        x.std(unbiased=False),
        torch.var_mean(x, 2),
        (x * 9).long().aminmax(dim=1).max,
    )
    yield x.norm(), x.norm(1, 2), torch.linalg.norm(x, dim=1), torch.linalg.vector_norm(x, 3, (1, 2), True)
    yield (
        x.softmax(1),
        x.log_softmax(-1),
        x.cumsum(1),
        x.cumprod(2),
        (x > 0).cumsum(1),
        x.diff(dim=1, prepend=y),
    )
    yield x.sort(1, True), x.argsort(), x.topk(2), x.topk(2, 1, False), x.median(2), x.kthvalue(2, 1)
    yield torch.bucketize(x, torch.tensor([-1.0, 0, 1])), torch.isin(x.long(), torch.tensor([0, 2]))


def shapes(x, y):
    batch = x.shape[0]
    yield (
        x.view(batch, -1),
        x.reshape(-1, 6),
        x.flatten(1),
        x.unflatten(2, (2, -1)),
        x.view_as(y),
        x[:, :1].squeeze(1),
    )
    yield x.permute(2, 0, 1), x.transpose(1, 2).reshape(batch * 6, 4), x[0].t(), x.mT, x.movedim(0, 2), x[0].T
    yield x[:, None].expand(-1, 2, -1, -1), x[:1].expand_as(y), x.repeat(2, 1, 1, 2), x.tile(2), x.flip(1, 2)
    yield (
        x.repeat_interleave(2, 1),
        x.roll((1, -2), (1, 2)),
        torch.meshgrid(x[0, 0], y[0, :, 0], indexing="xy"),
    )
    yield (
        torch.cat([x, y, torch.tensor([])], 1),
        torch.stack([x, y], -1),
        torch.hstack([x, y]),
        torch.vstack([x, y]),
    )
    yield (
        x.split(4, 2),
        x.split([1, 3], 1),
        x.chunk(3, 2),
        x.unbind(1),
        x.tensor_split(4, 2),
        x.narrow(2, -3, 2),
    )
    yield [F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")]
    yield (
        F.pad(x, (0, -1, 2, 0), value=1.5),
        F.pixel_shuffle(x[..., None], 2),
        F.pixel_unshuffle(x[:, None], 2),
    )
    yield F.channel_shuffle(x, 2), torch.broadcast_tensors(x[:, :1], y[0]), x.unfold(2, 3, 2)
    yield (
        torch.zeros(batch, 2),
        x.new_ones(batch, 2),
        torch.full((batch,), 2),
        torch.full_like(x, 3),
        torch.eye(3, 4),
    )
    yield (
        torch.arange(batch),
        torch.arange(1, batch * 3, 2),
        torch.arange(0, 1, 0.3),
        torch.linspace(-1, 2, 5),
    )
    yield torch.hann_window(6), torch.zeros_like(x, dtype=torch.bool), x * batch, x[:, : x.shape[1] // 2]


def indexing(x, y):
    order, rows = y.argsort(2), torch.tensor([3, 0, 1])
    yield (
        x[:, 1],
        x[-1, 1:, ::2],
        x[:, rows],
        x[:, rows, rows],
        x[..., -2:],
        x.index_select(2, rows),
        x.take(rows),
    )
    yield (
        x.gather(2, order),
        x.take_along_dim(order[:, :1], 2),
        x.scatter(2, order[..., :2], order.float()),
        x.scatter(2, order[..., :1], 2.0),
    )
    yield x.scatter_add(2, order // 2, y), x.scatter_reduce(2, order // 2, y, "amax", include_self=False)
    yield x.index_add(1, rows, y[:, :3], alpha=2), x.index_fill(1, rows, 2), x.index_copy(1, rows, y[:, :3])
    yield (
        x.masked_scatter(y > 0, y),
        x.tril(),
        x.triu(1),
        x.diagonal(1, 1, 2),
        x[0, 0].diag(1),
        x[0].diag(),
        x[0].trace(),
    )
    yield x[:, 0].diag_embed(), F.one_hot(order, 6), F.embedding(order % 4, x[0], padding_idx=1)
    yield F.embedding_bag(rows, x[0], torch.tensor([0, 2]), mode="mean"), x.as_strided((2, 3), (5, 2), 1)


def in_place(x, y):
    z = x * 1
    row, flat, before = z[:, 1], z.view(-1), z.clone()
    z[:, :2] = y[:, 2:]
    z[..., 0] += 1
    row.mul_(2)
    yield row + 0, flat + 0, before
    z.transpose(1, 2)[:, 1:3].sub_(y[:, None, :, 0])
    z.narrow(2, 3, 3).neg_()
    z[z > 1] = 0.5
    z[:, torch.tensor([3, 0])] = y[:, :2]
    z.mT.reshape(-1).zero_()
    z.mT.contiguous().fill_(3)
    z[0].diagonal().fill_(7)
    mask = x > 0
    mask &= y > 0
    yield z, flat + 0, mask, (x * 1).unsqueeze_(1).relu_(), torch.empty_like(x).copy_(y[0, 0])


def products(x, y):
    a, b = x[0], y[0]
    yield x @ y.mT, x @ b[0], a.mm(b.T), a.mv(b[0]), a[0].dot(b[0]), a[0].outer(b[1]), F.linear(x, b, b[:, 0])
    yield torch.addmm(a[:, :4], a, b.T, beta=0.5, alpha=2), torch.baddbmm(a[0, :4], x, y.mT, beta=0)
    yield torch.einsum("bij,bkj->bik", x, y), torch.tensordot(x, b, ([1], [0])), torch.cdist(x, y + 1)
    yield torch.linalg.cross(x[..., :3], y[..., :3]), F.cosine_similarity(x, y), F.pairwise_distance(a, b)
    q, k = x.unflatten(2, (2, 3)).transpose(1, 2), y.unflatten(2, (2, 3)).transpose(1, 2)
    attend = F.scaled_dot_product_attention
    yield attend(q, k, k), attend(q, k, q, is_causal=True, scale=0.3), attend(q, k, k, a[:, :4] > -0.5)
    labels = y.argmax(1)
    yield (
        F.cross_entropy(x, labels, label_smoothing=0.1),
        F.nll_loss(x, labels, reduction="none"),
        F.mse_loss(x, y),
    )
    yield (
        F.l1_loss(x, y),
        F.smooth_l1_loss(x, y),
        F.huber_loss(x, y),
        F.binary_cross_entropy_with_logits(x, y.sigmoid()),
    )


def windows(x, y):
    image, kernel = torch.stack([x, y], 1), y[:2, :2, None, :3].expand(-1, -1, 2, -1)
    yield (
        F.conv2d(image, kernel, x[0, 0, :2], (1, 2), 1),
        F.conv2d(image, kernel, padding="same"),
        F.conv1d(x, y[:2, :2, :3], groups=2),
    )
    yield (
        F.conv_transpose2d(image, kernel, None, 2, 1, 1),
        F.conv3d(image[:, None], kernel[:, None], dilation=(1, 2, 1)),
    )
    yield F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.max_pool1d(x, 2), F.avg_pool1d(x, 3, 1, 1)
    yield (
        F.avg_pool2d(image, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(image, (3, 4)),
        F.adaptive_avg_pool1d(x, 1),
    )
    yield (
        F.adaptive_max_pool2d(image, 2),
        torch._C._nn.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), (4, 6)),
    )
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        yield F.interpolate(image, (7, 5), mode=mode), F.interpolate(image, scale_factor=1.7, mode=mode)
    yield (
        F.interpolate(image, scale_factor=1.7, mode="bilinear", align_corners=True),
        F.interpolate(x, 9, mode="linear"),
    )
    yield (
        F.interpolate(image, (3, 4), mode="bilinear", antialias=True),
        F.interpolate(image, (3, 4), mode="bicubic", antialias=True),
    )
    grid = F.affine_grid(x[:, :2, :3], (x.shape[0], 2, 3, 5), align_corners=False)
    yield grid, F.grid_sample(image, grid, padding_mode="border", align_corners=False)
    yield F.unfold(image, (2, 3), 1, 1, 2), F.fold(F.unfold(image, 2, padding=1), (4, 6), 2, padding=1)
    yield (
        F.layer_norm(x, (6,), y[0, 0], y[0, 1]),
        F.group_norm(x, 2, y[0, :, 0]),
        F.instance_norm(x),
        F.rms_norm(x, (4, 6)),
    )
    yield F.batch_norm(x, None, None, training=True), F.local_response_norm(image, 2)


def data_dependent_shapes(x, y):
    yield (
        x[y > 0],
        (y > 0).nonzero(),
        x.masked_select(y > 1),
        torch.where(y > 0),
        (x * 2).long().unique(return_counts=True),
    )
    yield x[0].repeat_interleave((y[0, :, 0] > 0).long() + 1, 0)


GROUPS = [arithmetic, reductions, shapes, indexing, in_place, products, windows, data_dependent_shapes]


def forms(quick):
    slow = pytest.mark.models
    return [
        pytest.param(form, marks=() if form in quick else slow)
        for form in ("traced", "exported", "decomposed")
    ]


@pytest.mark.parametrize("form", forms(["traced"]))
@pytest.mark.parametrize("group", GROUPS)
def test_functions_match(group, form):
    torch.manual_seed(0)
    module = Function(lambda x, y: tuple(torch.utils._pytree.tree_leaves(list(group(x, y)))))
    # Exporting fixes the batch of the indexing group.
    batches = (3, 3 if group is indexing and form != "traced" else 5)
    example, inputs = ([torch.randn(batch, 4, 6) for _ in range(2)] for batch in batches)
    archive = saved(module, example, form, [(0,), (0,)])
    if form == "traced":
        from lazulite import torchscript

        model = torchscript.load(archive, [lz.input((-1, 4, 6))] * 2)
    else:
        model = lz.load(archive)
    assert_same_outputs(model, module, inputs)
    assert_same_gradients(model, module, inputs, by_inputs=True)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
        self.gru, self.rnn = nn.GRU(6, 5, bias=False), nn.RNN(6, 5, nonlinearity="relu")
        self.lstm_cell, self.gru_cell = nn.LSTMCell(6, 5), nn.GRUCell(6, 5)
        self.encoder = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True, norm_first=True)
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)
        self.bilinear = nn.Bilinear(6, 6, 2)
        self.norms = nn.Sequential(
            nn.BatchNorm1d(4), nn.InstanceNorm1d(4, affine=True), nn.Dropout1d(), nn.PReLU(4)
        )
        self.upsample = nn.Upsample(scale_factor=2.0)

    def forward(self, x):
        output, (hidden, cell) = self.lstm(x)
        by_time, padding = x.transpose(0, 1), x[..., 0] > x[..., 0].mean(1, keepdim=True)
        mixed, weights = self.attention(x, x, x, padding)
        return (
            (output, hidden, cell, self.gru(by_time)[0], self.rnn(by_time)[1]),
            (self.lstm_cell(x[:, 0]), self.gru_cell(x[:, 1]), self.bilinear(x, x)),
            (self.encoder(x, src_key_padding_mask=padding), mixed, weights, self.norms(x), self.upsample(x)),
        )


@pytest.mark.parametrize("form", ["scripted", *forms(["traced"]), "fused"])
def test_layers_match(form):
    torch.manual_seed(0)
    module, example = Layers().eval(), [torch.randn(3, 4, 6)]
    # Without gradients, tracing records PyTorch's fused transformer layers.
    with torch.set_grad_enabled(form != "fused"):
        model = lz.load(saved(module, example, "traced" if form == "fused" else form, [(0,)]))
    inputs = [torch.randn(2, 4, 6)]
    assert_same_outputs(model, module, inputs)
    assert_same_gradients(model, module, inputs)


def test_random_ops_draw_from_their_distributions():
    def drawn(x):
        uniform = [
            torch.rand_like(x),
            x.clone().uniform_(2, 4),
            torch.randint_like(x, 3, 5),
            x.bernoulli(0.25),
        ]
        return (*uniform, torch.randn(x.shape), torch.normal(x + 2, 3.0), x.clone().normal_(1, 2))

    torch.manual_seed(0)
    x = torch.zeros(2, 10_000)
    outputs = as_arrays(lz.load(saved(Function(drawn), [x], "traced"))(x.numpy()))
    for ours, theirs in zip(outputs, drawn(x), strict=True):
        assert (ours.mean(), ours.std()) == pytest.approx(
            (theirs.mean().item(), theirs.std().item()), abs=0.15
        )
