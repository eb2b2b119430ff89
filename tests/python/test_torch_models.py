"""torchvision and transformers models give PyTorch's outputs and gradients from each of PyTorch's formats."""

import numpy as np
import pytest
import torch
from comparing import as_arrays, assert_all_close
from exported_models import CASES, example, export_folder, torch_model
from loaded_graphs import ops_of, runtime_for
from torch_formats import arrays, assert_same_gradients, assert_same_outputs, saved

import lazulite as lz

FORMS = {
    "exported": (
        "bert llama gpt2 t5 distilbert roberta_eager wav2vec2 "
        "vit efficientnet convnext swin shufflenet squeezenet"
    ).split(),
    "traced": "llama bert gpt2 resnet18 shufflenet".split(),
    "scripted": "vit efficientnet densenet convnext swin".split(),
    "decomposed": "llama efficientnet".split(),
    "one_sample": "bert vit resnet18".split(),
}
QUICK = {("efficientnet", "exported"), ("llama", "traced"), ("vit", "scripted")}


def cases(forms, names=CASES):
    pairs = [(name, form) for form in forms for name in FORMS[form] if name in names]
    return [pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.models) for pair in pairs]


def inputs_of(name, batch, size=0):
    return list(example(name, batch, CASES[name].sizes[size]).values())


def file_of(name, form):
    path = export_folder() / f"{name}.{form}.{'pt' if form in ('traced', 'scripted') else 'pt2'}"
    if not path.exists():
        keys = example(name, 2, CASES[name].sizes[0])
        free = None if form == "one_sample" else [(0, *CASES[name].free_axes.get(key, ())) for key in keys]
        path.write_bytes(saved(torch_model(name), inputs_of(name, 2 if free else 1), form, free))
    return path


@pytest.mark.parametrize(("name", "form"), cases(FORMS))
def test_outputs_and_gradients_match_at_another_batch(name, form):
    model, reference = lz.load(file_of(name, form)), torch_model(name)
    assert_same_outputs(model, reference, inputs_of(name, 1, 0 if form == "one_sample" else 1), 2e-4)
    assert_same_outputs(model, reference, inputs_of(name, 3), 2e-4)
    if CASES[name].differentiable:
        assert_same_gradients(model, reference, inputs_of(name, 3))


@pytest.mark.parametrize(("name", "form"), cases(["exported", "traced"], ["llama"]))
def test_layers_are_recognised(name, form):
    ops = ops_of(lz.load(file_of(name, form)))
    assert [ops[op] for op in ("attention", "standardize", "activation", "rotary")] == [2, 5, 2, 4]


@pytest.mark.parametrize(
    ("name", "form"), cases(["exported", "traced", "scripted"], ["efficientnet", "llama"])
)
def test_a_tuned_model_gives_its_answers_from_lz_and_in_onnx_runtime(name, form, tmp_path):
    model, inputs = lz.load(file_of(name, form)), arrays(inputs_of(name, 4))
    before = model(*inputs).numpy()
    labels = np.arange(before.size // before.shape[-1]) % before.shape[-1]
    optimizer = lz.optim.AdamW(model.parameters(), lr=1e-3)
    model.train()
    losses = []
    for _ in range(6):
        loss = lz.nn.functional.cross_entropy(model(*inputs).reshape(len(labels), -1), labels)
        optimizer.step(loss)
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    model.eval()
    tuned = as_arrays(model(*inputs))
    assert np.abs(tuned[0] - before).max() > 1e-2
    for ending in ("lz", "onnx"):
        lz.save(model, tmp_path / f"tuned.{ending}")
    assert_all_close(as_arrays(lz.load(tmp_path / "tuned.lz")(*inputs)), tuned)
    named = dict(zip(model.input_names, inputs, strict=True))
    assert_all_close(runtime_for(tmp_path / "tuned.onnx")(named), tuned, 2e-4)


@pytest.mark.models
def test_a_transformers_model_converts_in_one_call_and_keeps_its_names():
    reference, given = torch_model("bert").model, example("bert", 2, 9)
    model = lz.from_torch(reference, given)
    assert (model.input_names, model.output_names) == (list(given), ["last_hidden_state"])
    other = example("bert", 3, 12)
    with torch.no_grad():
        expected = reference(**other).last_hidden_state.numpy()
    assert_all_close(as_arrays(model({name: x.numpy() for name, x in other.items()})), [expected])
