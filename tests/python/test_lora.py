"""LoRA on layers and on graphs, and adapters to and from PEFT."""

import copy
import json
from collections import OrderedDict

import numpy as np
import peft
import pytest
import torch
import transformers
from loaded_graphs import runtime_for

import lazulite as lz
from lazulite.nn import functional as F

IDS = np.random.default_rng(0).integers(0, 20, (3, 6))


def network(library):
    """A table, a convolution, two dense layers, and a head that is tied to the table."""
    nn = library.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(20, 16, padding_idx=3)
            self.conv = nn.Conv1d(16, 8, 3, padding=1)
            self.block = nn.ModuleDict({"up": nn.Linear(8, 32), "down": nn.Linear(32, 16)})
            self.norm = nn.LayerNorm(16)
            self.lm_head = nn.Linear(16, 20, bias=False)
            self.lm_head.weight = self.embed.weight

        def forward(self, ids):
            x = self.conv(self.embed(ids).transpose(1, 2)).transpose(1, 2)
            return self.lm_head(self.norm(self.block["down"](self.block["up"](x).tanh())))

    return Net()


@pytest.fixture(params=["code", "graph"])
def models(request):
    torch.manual_seed(0)
    theirs, ours = network(torch), network(lz)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return (lz.trace(ours, [IDS]) if request.param == "graph" else ours).eval(), theirs.eval()


@pytest.fixture
def model(models):
    return models[0]


def train(model, steps=3):
    optimizer = lz.optim.AdamW(model.parameters(), lr=0.02)
    losses = []
    for _ in range(steps):
        loss = F.next_token_loss(model(IDS), IDS)
        optimizer.step(loss)
        losses.append(loss.item())
    return losses


def train_in_torch(model, steps=3):
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.02)
    ids, losses = torch.tensor(IDS), []
    for _ in range(steps):
        loss = torch.nn.functional.cross_entropy(model(ids)[:, :-1].transpose(1, 2), ids[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def trainable(model):
    return sorted(name for name, value in model.named_parameters() if value.requires_grad)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["up", "down"], "r": 4, "lora_alpha": 12},
        {"target_modules": ["embed", "conv"], "r": 2},
        {"target_modules": ["lm_head"], "modules_to_save": ["norm"]},
        {"target_modules": r".*\.(up|down)", "use_rslora": True, "bias": "all"},
        {"target_modules": ["up", "down"], "rank_pattern": {"up": 3}, "alpha_pattern": {"b.*n": 1}},
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_training_follows_peft_and_the_adapter_goes_back(models, settings, tmp_path):
    ours, base = models
    theirs = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**settings)).eval()
    theirs.save_pretrained(tmp_path / "start", save_embedding_layers=False)
    lz.load_adapter(ours, tmp_path / "start")
    assert_close(train(ours), train_in_torch(theirs))

    lz.save_adapter(ours, tmp_path / "tuned")
    returned = peft.PeftModel.from_pretrained(base, tmp_path / "tuned")
    assert_close(ours(IDS).numpy(), returned(torch.tensor(IDS)).detach().numpy())


@pytest.mark.parametrize("patterns", [{"up": 3, "b.*": 5}, {"b.*": 3, "up": 5}])
def test_the_first_pattern_that_matches_gives_a_layers_alpha(model, patterns, tmp_path):
    lz.add_lora(model, "up")
    lz.save_adapter(model, tmp_path)
    config = tmp_path / "adapter_config.json"
    others = {"rank_pattern": {".*": 8}, "alpha_pattern": patterns, "runtime": {".*": {"a": 1}}}
    config.write_text(json.dumps(json.loads(config.read_text()) | others))
    lz.load_adapter(model, tmp_path)
    lz.save_adapter(model, tmp_path)
    assert json.loads(config.read_text())["lora_alpha"] == 3


def test_adding_changes_no_output_and_freezes_the_base(model):
    before, state = model(IDS).numpy(), {name: value.numpy() for name, value in model.state_dict().items()}
    assert lz.add_lora(model, r=2) == ["block.up", "block.down"]
    assert lz.add_lora(model, "conv", r=1, modules_to_save="norm") == ["conv", "block.up", "block.down"]
    factors = [f"{layer}.lora_{side}.weight" for layer in ("block.down", "block.up", "conv") for side in "AB"]
    assert trainable(model) == [*factors, "norm.bias", "norm.weight"]
    assert_close(model(IDS).numpy(), before)
    losses = train(model)
    assert losses[-1] < losses[0]
    changed = [name for name, value in state.items() if (model.state_dict()[name].numpy() != value).any()]
    assert sorted(changed) == ["norm.bias", "norm.weight"]


def test_merging_unmerging_and_removing(model):
    names, before = sorted(model.state_dict()), model(IDS).numpy()
    lz.add_lora(model, ["block.*", "conv"], lora_alpha=16)
    train(model)
    tuned = model(IDS).numpy()
    for _ in range(2):
        lz.merge_lora(model)
        assert_close(model(IDS).numpy(), tuned)
    assert not model(IDS).requires_grad
    merged = copy.deepcopy(model)
    lz.remove_lora(merged)
    assert sorted(merged.state_dict()) == names
    assert_close(merged(IDS).numpy(), tuned)

    lz.unmerge_lora(model)
    assert model(IDS).requires_grad
    assert_close(model(IDS).numpy(), tuned)
    lz.remove_lora(model)
    assert_close(model(IDS).numpy(), before)


def test_a_saved_model_keeps_its_adapters_and_their_dropout(model, tmp_path):
    lz.add_lora(model, "up", lora_dropout=0.5)
    train(model)
    lz.save(model, tmp_path / "model.lz", inputs=[IDS])
    loaded = lz.load(tmp_path / "model.lz")
    assert trainable(loaded) == trainable(model)
    for each in (model, loaded):
        assert (each.train()(IDS).numpy() != each(IDS).numpy()).any()
        each.eval()
    lz.merge_lora(loaded)
    assert_close(loaded.train()(IDS).numpy(), model(IDS).numpy())


@pytest.mark.parametrize("narrow_first", [True, False])
@pytest.mark.parametrize("format_", ["bfloat16", "int8", "int4"])
def test_a_narrow_base_trains_as_its_rounded_floats_do(model, format_, narrow_first):
    def adapt(each):
        lz.manual_seed(1)
        lz.add_lora(each, ["up", "down"])

    reference = copy.deepcopy(model)
    lz.narrow_weights(reference, format_)
    lz.widen_weights(reference)
    adapt(reference)
    for step in [lambda each: lz.narrow_weights(each, format_), adapt][:: 1 if narrow_first else -1]:
        step(model)
    assert_close(train(model), train(reference))
    lz.merge_lora(model)
    assert_close(model(IDS).numpy(), reference(IDS).numpy())


def test_a_weight_that_is_stored_by_input_in_a_graph_within_a_module(rng):
    x = lz.input((-1, 6))
    weight = lz.parameter(rng.normal(size=(6, 4)).astype(np.float32), name="dense.weight")
    model = lz.nn.Sequential(lz.extract([x], [x @ weight]), lz.nn.Linear(4, 2))
    assert lz.add_lora(model, "dense", r=3) == ["0.dense"]
    state = dict(model.named_parameters())
    down, up = state["0.dense.lora_A.weight"].numpy(), rng.normal(size=(4, 3)).astype(np.float32)
    state["0.dense.lora_B.weight"].write(up)
    merged = weight.numpy() + (up @ down).T * 8 / 3
    assert_close(model[0](np.eye(6, dtype=np.float32)).numpy(), merged)
    lz.merge_lora(model)
    assert_close(weight.numpy(), merged)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gpt2_with_a_new_head_and_a_base_that_is_narrowed_while_it_loads(tmp_path):
    config = transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=1, n_head=2, pad_token_id=0)
    transformers.GPT2LMHeadModel(config).to(torch.bfloat16).save_pretrained(tmp_path)
    ours = lz.load_hugging_face(
        tmp_path, task="sequence_classification", labels=["no", "yes"], narrow="bfloat16"
    )
    assert [name for name, value in ours.named_parameters() if value.ndim > 1] == ["score.weight"]
    lz.add_lora(ours, ["c_attn", "c_fc"], modules_to_save="score")
    optimizer = lz.optim.AdamW(ours.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.step(F.cross_entropy(ours(IDS), np.array([0, 1, 1])))
    lz.save_adapter(ours, tmp_path / "adapter")
    base = transformers.GPT2ForSequenceClassification.from_pretrained(tmp_path, dtype=torch.float32)
    expected = (
        peft.PeftModel.from_pretrained(base, tmp_path / "adapter")(torch.tensor(IDS)).logits.detach().numpy()
    )
    assert_close(ours(IDS).numpy(), expected)

    for step in (lz.merge_lora, lz.remove_lora, lz.widen_weights):
        step(ours)
    lz.save(ours, tmp_path / "merged")
    assert_close(lz.load(tmp_path / "merged")(IDS).numpy(), expected)


@pytest.mark.parametrize("format_", ["float16", "int8", "int4"])
def test_onnx_runtime_runs_adapters_on_a_narrow_base(model, format_, tmp_path):
    lz.narrow_weights(model, format_, group_size=8 * (format_ != "float16"))
    lz.add_lora(model)
    train(model)
    lz.save(model, tmp_path / "model.onnx", inputs=[IDS])
    # Its optimiser would round the activations that meet int8 weights.
    (name,) = lz.load(tmp_path / "model.onnx").input_names
    assert_close(runtime_for(tmp_path / "model.onnx")({name: IDS})[0], model(IDS).numpy())


@pytest.mark.filterwarnings("ignore")
def test_a_default_onnx_export_takes_and_gives_pefts_names(rng, tmp_path):
    """The exporter transposes these weights, and renames them to the likes of "onnx::MatMul_7"."""
    layers = {
        "query": torch.nn.Linear(6, 8),
        "tanh": torch.nn.Tanh(),
        "out": torch.nn.Linear(8, 4, bias=False),
    }
    base = torch.nn.Sequential(OrderedDict(layers))
    x = torch.tensor(rng.normal(size=(2, 3, 6)), dtype=torch.float32)
    torch.onnx.export(base, (x,), tmp_path / "model.onnx", dynamo=False)
    theirs = peft.get_peft_model(
        copy.deepcopy(base), peft.LoraConfig(target_modules=["query", "out"], init_lora_weights=False)
    )
    theirs.save_pretrained(tmp_path / "theirs")

    ours = lz.load(tmp_path / "model.onnx")
    assert lz.add_lora(ours, "/query/MatMul") == ["query"]
    lz.narrow_weights(ours, "float16")
    lz.load_adapter(ours, tmp_path / "theirs")
    expected = theirs(x).detach().numpy()
    np.testing.assert_allclose(ours(x.numpy()).numpy(), expected, atol=1e-3)
    lz.merge_lora(ours)
    np.testing.assert_allclose(ours(x.numpy()).numpy(), expected, atol=1e-3)
    lz.save_adapter(ours, tmp_path / "ours")
    assert_close(peft.PeftModel.from_pretrained(base, tmp_path / "ours")(x).detach().numpy(), expected)


def test_mistakes_are_explained_and_change_nothing(model, tmp_path):
    names = trainable(model)
    for mistake, complaint in [
        (lambda: lz.add_lora(model, ["up", "q_proj"]), '"q_proj" matches no layer.*"conv", "up"'),
        (lambda: lz.add_lora(model, r=0), "rank must be at least 1"),
        (lambda: lz.add_lora(model, lora_dropout=1), "dropout"),
        (lambda: lz.add_lora(model, modules_to_save="head"), '"head" matches no parameter'),
        (lambda: lz.save_adapter(model, tmp_path), "the model has none"),
        (lambda: lz.load_adapter(model, tmp_path), "adapter_config.json: No such file"),
    ]:
        with pytest.raises(lz.Error, match=complaint):
            mistake()
        assert trainable(model) == names
    lz.add_lora(model, "lm_head")
    with pytest.raises(lz.Error, match="already has an adapter"):
        lz.add_lora(model, "lm_head")
    with pytest.raises(lz.Error, match="tied to another layer"):
        lz.merge_lora(model)


@pytest.mark.parametrize(
    ("settings", "tensors", "complaint"),
    [
        ({"use_dora": True}, {}, '"use_dora" is not supported'),
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "changed the base model"),
        ({"lora_alpha": "high"}, {}, "adapter_config.json is damaged"),
        ({}, {"block.up.lora_B.weight": (8, 32)}, r"needs floats of shape \[32, 8\]"),
        ({}, {"other.lora_A.weight": (8, 8)}, 'no place for "other.lora_A.weight"'),
        ({}, {"norm.weight": (3,)}, "norm.weight"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_whole(model, settings, tensors, complaint, tmp_path):
    lz.add_lora(model, "up")
    lz.save_adapter(model, tmp_path)
    train(model)
    before = model(IDS).numpy()
    config, weights = tmp_path / "adapter_config.json", tmp_path / "adapter_model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    extra = {f"base_model.model.{name}": lz.zeros(shape) for name, shape in tensors.items()}
    lz.save_safetensors(lz.load_safetensors(weights) | extra, weights)
    with pytest.raises(lz.Error, match=complaint):
        lz.load_adapter(model, tmp_path)
    np.testing.assert_array_equal(model(IDS).numpy(), before)
