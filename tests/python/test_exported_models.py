"""Real ONNX files give ONNX Runtime's outputs and PyTorch's gradients."""

import numpy as np
import pytest
import torch
from comparing import as_arrays, assert_all_close
from exported_models import CASES, DEFAULT, FIXED, KEPT, example, export, torch_model
from loaded_graphs import ops_of, runtime_for, sample_by_sample

import lazulite as lz

QUICK = {(name, "script") for name in ("bert", "llama", "vit", "efficientnet")} | {("bert", "dynamo")}


def cases(pairs):
    return [pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.models) for pair in pairs]


def arrays(name, batch, size):
    return {key: value.numpy() for key, value in example(name, batch, size).items()}


@pytest.mark.parametrize(("name", "exporter"), cases(DEFAULT))
def test_outputs_match_onnx_runtime_at_two_shapes(name, exporter):
    path, case = export(name, exporter), CASES[name]
    model, run = lz.load(path), runtime_for(path)
    for batch, size in zip((2, 1), case.sizes, strict=True):
        inputs = arrays(name, batch if case.batched else 1, size)
        expected = run(inputs)
        assert expected[0].size > 0
        assert_all_close(as_arrays(model(inputs)), expected, 2e-4)


@pytest.mark.parametrize(("name", "exporter"), cases(FIXED))
def test_an_export_of_one_sample_takes_any_batch(name, exporter):
    path = export(name, exporter, "fixed")
    model, inputs = lz.load(path), arrays(name, 3, CASES[name].sizes[0])
    assert_all_close(as_arrays(model(inputs)), sample_by_sample(runtime_for(path), inputs), 2e-4)


def weighted_sum(outputs, convert):
    output = outputs[0] if isinstance(outputs, tuple) else outputs
    weights = np.random.default_rng(0).normal(size=tuple(output.shape)).astype(np.float32)
    return (output * convert(weights)).sum()


@pytest.mark.parametrize(("name", "exporter"), cases(KEPT))
def test_every_gradient_matches_pytorch(name, exporter):
    model, reference = lz.load(export(name, exporter, "kept")), torch_model(name)
    inputs = example(name, 3, CASES[name].sizes[0])
    theirs = dict(reference.named_parameters())
    loss = weighted_sum(reference(*inputs.values()), torch.from_numpy)
    gradients = torch.autograd.grad(loss, list(theirs.values()), allow_unused=True)
    expected = {
        weight: g.numpy() for weight, g in zip(theirs.values(), gradients, strict=True) if g is not None
    }

    # A tied weight has any one of its names.
    by_name, ours = dict(reference.named_parameters(remove_duplicate=False)), dict(model.named_parameters())
    assert set(ours) <= set(by_name)
    assert len(ours) == len(expected) == len({by_name[key] for key in ours})
    loss = weighted_sum(model({key: value.numpy() for key, value in inputs.items()}), lz.array)
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = 1e-2 * np.median([np.abs(each).max() for each in expected.values()])
    gradients = lz.grad(loss, list(ours.values()))
    lz.read(gradients)
    for key, actual in zip(ours, as_arrays(tuple(gradients)), strict=True):
        wanted = expected[by_name[key]]
        np.testing.assert_allclose(actual, wanted, atol=2e-3 * max(np.abs(wanted).max(), floor), err_msg=key)


FUSED = {
    "bert": {"attention": 2, "standardize": 5, "activation": 2},
    "roberta_eager": {"attention": 2, "standardize": 5, "activation": 2},
    "distilbert": {"attention": 2, "standardize": 5, "activation": 2},
    "gpt2": {"attention": 2, "standardize": 5, "activation": 2},
    "llama": {"attention": 2, "standardize": 5, "activation": 2, "rotary": 4},
    "vit": {"attention": 2, "standardize": 5, "activation": 2},
    "t5": {"attention": 3, "standardize": 7},
    "efficientnet": {"activation": 13},
    "whisper_tiny": {"attention": 12, "standardize": 22, "activation": 10},
}


@pytest.mark.parametrize(("name", "exporter"), cases(pair for pair in DEFAULT if pair[0] in FUSED))
def test_layers_are_recognised(name, exporter):
    for form in ["default"] + ["fixed"] * ((name, exporter) in FIXED):
        ops = ops_of(lz.load(export(name, exporter, form)))
        assert {op: ops[op] for op in FUSED[name]} == FUSED[name], form


@pytest.mark.parametrize(("name", "exporter"), cases(KEPT))
def test_a_default_export_trains_the_weights_and_nothing_else(name, exporter):
    model, reference = lz.load(export(name, exporter)), torch_model(name)
    # A folded batch norm leaves its convolution one bias, a weight norm one weight, and a table a constant.
    norms = [layer for layer in reference.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    folded = sum(norm.num_features for norm in norms)
    tables = sum(
        w.numel() for key, w in reference.named_parameters() if key.endswith(("bias_table", "original0"))
    )
    tied = sum(
        w.numel() for key, w in reference.named_parameters() if key.endswith(("wte.weight", "shared.weight"))
    )
    whole = sum(weight.numel() for weight in reference.parameters())
    assert whole - folded - tables <= sum(np.prod(w.shape) for w in model.parameters()) <= whole + tied


def test_free_sizes_cost_nothing_after_the_first_call():
    model, inputs = lz.load(export("llama", "script")), arrays("llama", 2, 11)
    model(inputs).numpy()
    with lz.Profiler() as profiler:
        output = model(inputs)
    assert profiler.rows() == []
    assert lz.to_dot([output]).count('label="call') == 1


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


@pytest.mark.models
def test_minilm_matches_onnx_runtime(rng):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, run = lz.load(path), runtime_for(path)
    for shape in [(1, 7), (3, 40)]:
        mask = (np.arange(shape[1]) < shape[1] - 9 * np.arange(shape[0])[:, None]).astype(np.int64)
        inputs = {
            "input_ids": rng.integers(0, 30000, shape),
            "attention_mask": mask,
            "token_type_ids": 0 * mask,
        }
        assert_all_close(as_arrays(model(inputs)), run(inputs))
    ops = ops_of(model)
    assert (ops["attention"], ops["standardize"], ops["activation"]) == (6, 13, 6)
    assert sum(np.prod(weight.shape) for weight in model.parameters()) == 22_565_376
    assert len(lz.find_parameters(model, "encoder.layer.*.attention.self.query.weight")) == 6


@pytest.mark.models
def test_a_piper_voice_matches_onnx_runtime(rng):
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    model, run = lz.load(path), runtime_for(path)
    for length in (9, 20):
        inputs = {
            "input": rng.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),
        }
        assert_all_close(as_arrays(model(inputs)), run(inputs), 2e-3)
