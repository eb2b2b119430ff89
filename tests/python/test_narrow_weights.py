"""Frozen weights in fewer bits: how they are rounded, and the kernels that read them."""

import copy

import numpy as np
import pytest

import lazulite as lz

FORMATS = [("bfloat16", None), ("float16", None), ("int8", None), ("int8", 16), ("int4", None), ("int4", 0)]


def dense(weight, by_input):
    if not by_input:
        layer = lz.nn.Linear(*weight.shape[::-1], bias=False)
        layer.weight.write(weight)
        return layer
    x = lz.input((-1, weight.shape[1]))
    return lz.extract([x], [x @ lz.parameter(weight.T, name="weight")])


def rounded(model):
    widened = copy.deepcopy(model)
    lz.widen_weights(widened)
    return dict(widened.named_parameters())["weight"].numpy()


@pytest.mark.parametrize("by_input", [False, True])
@pytest.mark.parametrize(("format_", "group_size"), FORMATS)
@pytest.mark.parametrize(
    ("rows", "features", "outputs"), [(1, 64, 40), (7, 7, 3), (0, 6, 2), (50, 800, 437), (9, 42, 16)]
)
def test_products_in_both_directions(rng, format_, group_size, by_input, rows, features, outputs):
    model = dense(rng.normal(size=(outputs, features)).astype(np.float32), by_input)
    lz.narrow_weights(model, format_, group_size=group_size)
    weight = (rounded(model).T if by_input else rounded(model)).astype(np.float64)
    x = lz.parameter(rng.normal(size=(rows, features)).astype(np.float32))
    dy = rng.normal(size=(rows, outputs)).astype(np.float32)
    y = lz.relu(model(x))
    expected = x.numpy() @ weight.T
    np.testing.assert_allclose(y.numpy(), np.maximum(expected, 0), atol=2e-4)
    (dx,) = lz.grad((model(x) * dy).sum(), [x])
    np.testing.assert_allclose(dx.numpy(), dy @ weight, atol=2e-4)


@pytest.mark.parametrize(
    ("format_", "group", "levels", "bits"), [("int8", 96, 127, 8), ("int8", 32, 127, 8), ("int4", 32, 8, 4)]
)
def test_each_group_is_rounded_on_its_own_scale(rng, format_, group, levels, bits):
    sizes = 10.0 ** rng.integers(-6, 6, (5, 96 // group, 1))
    sizes[0, 0] = 0
    weight = (rng.normal(size=(5, 96 // group, group)) * sizes).astype(np.float32)
    model = dense(weight.reshape(5, 96), by_input=False)
    assert lz.narrow_weights(model, format_, group_size=group) == 1
    state = model.state_dict()
    assert list(model.parameters()) == []
    assert (state["weight_codes"].numpy().nbytes, state["weight_scales"].shape) == (
        5 * 12 * bits,
        (5, 96 // group),
    )
    steps = np.abs(weight).max(axis=2, keepdims=True) / levels
    errors = np.abs(rounded(model).reshape(weight.shape) - weight)
    # Int4 has no level for the largest magnitude with the other sign.
    assert (errors <= np.where(np.abs(weight) > 7.5 * steps, 1 if bits == 4 else 0.501, 0.501) * steps).all()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("format_", ["bfloat16", "int8", "int4"])
def test_a_language_model_with_a_tied_table_never_holds_floats(rng, format_, traced, tmp_path):
    model = lz.models.llama_for_causal_lm(
        vocab_size=8000,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    ids = rng.integers(0, 8000, (1, 8))
    model = lz.trace(model, [ids]) if traced else model
    names, exact = sorted(model.state_dict()), model(ids).numpy()
    assert lz.narrow_weights(model, format_) == 8
    assert all(value.ndim == 1 for value in model.parameters())

    (gradient,) = lz.grad(model(ids).logsumexp(-1).sum(), [next(iter(model.parameters()))])
    assert np.isfinite(gradient.numpy()).all()
    assert lz.statistics()["arena_bytes"] < 8000 * 64 * 4
    narrow = model(ids).numpy()
    assert np.linalg.norm(narrow - exact) < {"int4": 0.2}.get(format_, 0.02) * np.linalg.norm(exact)

    lz.save(model, tmp_path / "narrow.lz", inputs=[ids])
    assert (tmp_path / "narrow.lz").stat().st_size < 8000 * 64 * 4 * 0.6
    loaded = lz.load(tmp_path / "narrow.lz")
    np.testing.assert_allclose(loaded(ids).numpy(), narrow, atol=1e-5)
    with pytest.raises(lz.Error, match="8000"):
        loaded(np.array([[8000] * 8])).numpy()
    lz.widen_weights(loaded)
    assert sorted(loaded.state_dict()) == names
    np.testing.assert_allclose(loaded(ids).numpy(), narrow, atol=1e-5)


def test_choosing_layers_and_mistakes():
    model = lz.nn.Sequential(*(lz.nn.Linear(4, 4) for _ in range(3)))
    model[2].weight.write(np.full((4, 4), np.nan, np.float32))
    for options, complaint in [
        ({"format": "int3"}, 'no weight format "int3"'),
        ({"group_size": 3}, "must be even"),
        ({"format": "bfloat16", "group_size": 4}, "only int8 and int4"),
        ({"exclude": "7"}, '"7" matches no layer'),
        ({}, '"2.weight": it holds a NaN'),
    ]:
        with pytest.raises(lz.Error, match=complaint):
            lz.narrow_weights(model, **options)
    assert lz.narrow_weights(model, targets="[12]", exclude="2") == 1
    assert [layer.weight is None for layer in model] == [False, True, False]
