"""Hugging Face folders give the outputs and gradients of transformers, which loads what is saved."""

import json
import re
import sys
import types

import numpy as np
import pytest
import torch
import transformers
from comparing import as_arrays, as_tuple, assert_same
from onnx_export import open_checked, run
from safetensors.torch import load_file, save_file
from torch_parity import assert_close

import lazulite as lz
from checkpoint_names import with_checkpoint_names

ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
BERT = {**ENCODER, "vocab_size": 50, "max_position_embeddings": 12}
DISTIL = {"vocab_size": 50, "dim": 16, "n_layers": 2, "n_heads": 4, "hidden_dim": 24}
VIT = {**ENCODER, "image_size": 32, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1]}
GPT2 = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 4, "bos_token_id": 1, "eos_token_id": 1}
LLAMA = {**ENCODER, "vocab_size": 50, "num_key_value_heads": 2}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
LINEAR = {"rope_type": "linear", "rope_theta": 50.0, "factor": 3.0}
CASES = [
    ("BertModel", BERT),
    ("BertForSequenceClassification", {**BERT, "num_labels": 3, "hidden_act": "relu"}),
    ("BertForTokenClassification", {**BERT, "layer_norm_eps": 0.1}),
    ("BertForQuestionAnswering", BERT),
    ("BertForMaskedLM", BERT),
    ("BertForMaskedLM", {**BERT, "tie_word_embeddings": False}),
    ("DistilBertModel", {**DISTIL, "sinusoidal_pos_embds": True}),
    ("DistilBertForSequenceClassification", DISTIL),
    ("DistilBertForTokenClassification", DISTIL),
    ("DistilBertForQuestionAnswering", DISTIL),
    ("DistilBertForMaskedLM", DISTIL),
    ("ViTModel", {**VIT, "qkv_bias": False, "image_size": [32, 32]}),
    ("ViTForImageClassification", {**VIT, "num_labels": 5}),
    ("ResNetModel", {**RESNET, "layer_type": "basic", "downsample_in_first_stage": True}),
    ("ResNetForImageClassification", {**RESNET, "downsample_in_bottleneck": True, "hidden_act": "silu"}),
    ("GPT2Model", {**GPT2, "scale_attn_by_inverse_layer_idx": True, "n_inner": 20}),
    ("GPT2LMHeadModel", GPT2),
    ("GPT2ForSequenceClassification", {**GPT2, "pad_token_id": 0, "scale_attn_weights": False}),
    ("GPT2ForTokenClassification", GPT2),
    ("LlamaModel", {**LLAMA, "rope_parameters": LLAMA3, "head_dim": 8, "mlp_bias": True}),
    ("LlamaForCausalLM", {**LLAMA, "tie_word_embeddings": True}),
    ("LlamaForCausalLM", {**LLAMA, "rope_parameters": LINEAR, "attention_bias": True}),
    ("LlamaForSequenceClassification", {**LLAMA, "pad_token_id": 0}),
    ("LlamaForTokenClassification", LLAMA),
]
MASK = (np.arange(7) < np.array([[7], [3], [5]])).astype(np.int64)
IDS = np.random.default_rng(0).integers(1, 50, size=(3, 7)) * MASK
INPUTS = {
    "input_ids": IDS,
    "attention_mask": MASK,
    "token_type_ids": IDS % 2,
    "pixel_values": np.random.default_rng(0).normal(size=(3, 3, 32, 32)).astype(np.float32),
}


def saved(folder, name, settings, **options):
    """The first weights are too small for attention to depend much on its scores, so they are made larger."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, **options)
    return model


def both_outputs(ours, theirs, inputs=INPUTS):
    given = {name: inputs[name] for name in ours.input_names}
    results = theirs(**{name: torch.tensor(x) for name, x in given.items()})
    return list(zip(as_tuple(ours(**given)), [results[name] for name in ours.output_names], strict=True))


def assert_agree(ours, theirs, inputs=INPUTS, tolerance=1e-4):
    for own, other in both_outputs(ours, theirs, inputs):
        assert_close(own, other, type(theirs).__name__, tolerance)


def assert_gradients_agree(ours, theirs, inputs=INPUTS, tolerance=1e-3):
    losses = [0, 0]
    for own, other in both_outputs(ours, theirs, inputs):
        weights = np.random.default_rng(1).uniform(-1, 1, other.shape).astype(np.float32)
        losses = [losses[0] + (own * weights).sum(), losses[1] + (other * torch.tensor(weights)).sum()]
    expected = with_checkpoint_names(dict(theirs.named_parameters()))
    names, parameters = zip(*ours.named_parameters(), strict=True)
    assert sorted(names) == sorted(expected)
    wanted = torch.autograd.grad(losses[1], [expected[name] for name in names], materialize_grads=True)
    floor = max(each.abs().max().item() for each in wanted) * 1e-3
    gradients = lz.grad(losses[0], list(parameters))
    lz.read(gradients)
    for name, own, other in zip(names, gradients, wanted, strict=True):
        bound = tolerance * max(other.abs().max().item(), floor)
        np.testing.assert_allclose(np.asarray(own), other, rtol=0, atol=bound, err_msg=name)


def read_back(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(("name", "settings"), CASES, ids=[name for name, _ in CASES])
def test_a_folder_matches_transformers_both_ways(tmp_path, name, settings):
    theirs = saved(tmp_path / "in", name, settings)
    ours = lz.load(tmp_path / "in")
    assert_agree(ours, theirs)
    assert_gradients_agree(ours, theirs)
    lz.save(ours, tmp_path / "out")
    assert_agree(ours, read_back(type(theirs), tmp_path / "out"))
    assert_agree(lz.load(tmp_path / "out"), theirs)


@pytest.mark.parametrize("case", [1, 12, 14, 17, 20])
def test_a_folder_goes_through_onnx_and_back(tmp_path, case):
    theirs = saved(tmp_path / "in", *CASES[case])
    ours = lz.load(tmp_path / "in")
    lz.save(ours, tmp_path / "model.onnx")
    inputs = [INPUTS[name] for name in ours.input_names]
    assert_same(run(open_checked(tmp_path / "model.onnx"), *inputs), as_arrays(ours(*inputs)), 1e-4)
    lz.save(lz.load(tmp_path / "model.onnx"), tmp_path / "out")
    assert_agree(ours, read_back(type(theirs), tmp_path / "out"))


def test_the_mask_and_the_token_types_may_be_left_out(tmp_path):
    theirs = saved(tmp_path, "BertForMaskedLM", BERT)
    ours = lz.load(tmp_path)
    assert ours.input_names == ["input_ids", "attention_mask", "token_type_ids"]
    assert_close(ours(IDS[:2, :5]), theirs(torch.tensor(IDS[:2, :5])).logits, "ids alone", 1e-4)


def test_training_mode_has_dropout_and_batch_statistics(tmp_path):
    theirs = saved(tmp_path / "resnet", "ResNetForImageClassification", RESNET).train()
    ours = lz.load(tmp_path / "resnet").train()
    assert_agree(ours, theirs)
    assert_agree(ours.eval(), theirs.eval())
    saved(tmp_path / "gpt2", "GPT2Model", GPT2)
    text = lz.load(tmp_path / "gpt2").train()
    assert not np.allclose(text(IDS).numpy(), text(IDS).numpy())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_shards_load_as_float32(tmp_path, dtype):
    theirs = saved(tmp_path / "wide", "LlamaForCausalLM", LLAMA).to(dtype)
    theirs.save_pretrained(tmp_path / "narrow", max_shard_size=3000)
    assert len(list(tmp_path.glob("narrow/*.safetensors"))) > 2
    expected = type(theirs).from_pretrained(tmp_path / "narrow", dtype=torch.float32)
    assert_agree(lz.load(tmp_path / "narrow"), expected)


def test_saving_over_a_folder_leaves_only_the_new_weights(tmp_path):
    theirs = saved(tmp_path, "GPT2LMHeadModel", GPT2)
    (tmp_path / "notes.txt").write_text("mine")
    ours = lz.load(tmp_path)
    for limit in (40_000, 40_000, 20_000, None):
        ours.get_parameter("transformer.ln_f.bias").write(np.full(16, limit or 1, np.float32) / 1e4)
        lz.save(ours, tmp_path, max_file_bytes=limit)
        assert_agree(ours, read_back(type(theirs), tmp_path))
        index = tmp_path / "model.safetensors.index.json"
        wanted = set(json.loads(index.read_text())["weight_map"].values()) if limit else {"model.safetensors"}
        assert {each.name for each in tmp_path.glob("*.safetensors")} == wanted
        assert index.exists() == bool(limit)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_legacy_names_and_prefixes(tmp_path):
    theirs = saved(tmp_path / "bert", "BertForMaskedLM", BERT)
    file = tmp_path / "bert/model.safetensors"
    tensors = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): x
        for name, x in load_file(file).items()
    }
    extras = {"bert.embeddings.position_ids": torch.arange(12), "cls.seq_relationship.bias": torch.zeros(2)}
    save_file(tensors | extras, file)
    assert_agree(lz.load(tmp_path / "bert"), theirs)
    assert_agree(lz.load_hugging_face(tmp_path / "bert", task="features"), theirs.bert)

    theirs = saved(tmp_path / "gpt2", "GPT2LMHeadModel", GPT2)
    file = tmp_path / "gpt2/model.safetensors"
    tensors = {name.removeprefix("transformer."): x for name, x in load_file(file).items()}
    save_file(tensors | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, file)
    assert_agree(lz.load(tmp_path / "gpt2"), theirs)


def test_a_new_head_trains_and_transformers_loads_it(tmp_path):
    base = saved(tmp_path / "in", "BertForMaskedLM", BERT)
    ours = lz.load_hugging_face(tmp_path / "in", task="sequence_classification", labels=["a", "b", "ü"])
    name = "bert.encoder.layer.1.output.dense.weight"
    assert_close(ours.get_parameter(name), base.get_parameter(name), name, 0)
    assert ours.get_parameter("classifier.weight").numpy().std() == pytest.approx(0.02, rel=0.4)
    optimizer = lz.optim.Adam(ours.parameters(), lr=0.02)
    for _ in range(20):
        optimizer.step(lz.nn.functional.cross_entropy(ours(IDS, MASK), np.arange(3)))
    assert ours(IDS, MASK).numpy().argmax(1).tolist() == [0, 1, 2]
    lz.save(ours, tmp_path / "out")
    theirs = read_back(transformers.AutoModelForSequenceClassification, tmp_path / "out")
    assert theirs.config.id2label == {0: "a", 1: "b", 2: "ü"}
    assert_agree(ours, theirs)


def test_a_replaced_head_is_saved_with_its_size(tmp_path):
    saved(tmp_path / "in", "ResNetForImageClassification", {**RESNET, "num_labels": 7})
    ours = lz.replace_head(lz.load(tmp_path / "in"), 3)
    lz.save(ours, tmp_path / "out", metadata={"class_names": '["x", "y", "z"]', "author": "me"})
    theirs = read_back(transformers.AutoModelForImageClassification, tmp_path / "out")
    assert_agree(ours, theirs)
    assert theirs.config.id2label == {0: "x", 1: "y", 2: "z"}
    assert lz.load(tmp_path / "out").metadata["author"] == "me"


def test_a_model_built_in_code_is_saved_as_a_folder(tmp_path):
    ours = lz.models.llama_for_causal_lm(**LLAMA, rope_theta=30.0, tie_word_embeddings=True).eval()
    lz.save(ours, tmp_path / "out")
    theirs = read_back(transformers.AutoModelForCausalLM, tmp_path / "out")
    assert theirs.config.rope_parameters["rope_theta"] == 30
    assert_close(ours(IDS), theirs(torch.tensor(IDS)).logits, "Llama", 1e-4)
    with pytest.raises(lz.Error, match="loaded from one"):
        lz.save(lz.nn.Linear(2, 2), tmp_path / "linear")
    assert not (tmp_path / "linear").exists()


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        (
            "BertModel",
            {"position_embedding_type": "relative_key"},
            'position_embedding_type": "relative_key"',
        ),
        ("BertModel", {"is_decoder": True}, "is_decoder"),
        ("BertModel", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("BertModel", {"model_type": "t5"}, "the families that load are bert"),
        ("BertModel", {"architectures": ["BertForMultipleChoice"]}, "BertForMultipleChoice"),
        ("BertModel", {"architectures": ["BertForMaskedLM"]}, 'lack "cls.predictions'),
        ("BertModel", {"hidden_act": "laplace"}, 'no activation "laplace"'),
        ("BertModel", {"hidden_size": "16"}, "hidden_size"),
        ("BertModel", {"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ("BertModel", {"hidden_size": 2**24}, "but the weights are only"),
        ("BertModel", {"num_hidden_layers": 1}, "encoder.layer.1.attention"),
        ("BertModel", {"intermediate_size": 25}, 'intermediate.dense.weight" is float32[24, 16]'),
        ("LlamaForCausalLM", {"rope_scaling": {"type": "yarn", "factor": 2.0}}, '"type": "yarn"'),
        ("LlamaForCausalLM", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("LlamaForCausalLM", {"auto_map": {"AutoModel": "code.Mine"}}, "auto_map"),
        ("LlamaForCausalLM", {"tie_word_embeddings": True}, "the stored tensors differ"),
        ("ViTModel", {"image_size": [32, 16]}, "only squares"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(tmp_path, name, changes, complaint):
    saved(tmp_path, name, {"B": BERT, "L": LLAMA, "V": VIT}[name[0]])
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(lz.Error, match=re.escape(complaint)):
        lz.load(tmp_path)


def test_a_shard_index_cannot_leave_the_folder(tmp_path):
    folder = tmp_path / "model"
    saved(folder, "BertModel", BERT)
    outside = (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    (folder / "link.safetensors").symlink_to(outside)
    index = folder / "model.safetensors.index.json"
    for file in ("../outside.safetensors", str(outside), "link.safetensors", ".."):
        index.write_text(json.dumps({"weight_map": dict.fromkeys(load_file(outside), file)}))
        with pytest.raises(lz.FileError, match="not a file of this folder"):
            lz.load(folder)
        lz.save(lz.models.bert(**BERT), folder)
        assert outside.exists()
        (folder / "model.safetensors").unlink()
        (folder / "link.safetensors").unlink(missing_ok=True)
        (folder / "link.safetensors").symlink_to(outside)


def test_a_folder_that_lacks_something_says_what(tmp_path):
    with pytest.raises(lz.FileError, match=r"config\.json"):
        lz.load(tmp_path)
    saved(tmp_path, "BertModel", BERT)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(lz.FileError, match="is a pickle"):
        lz.load(tmp_path)
    for text, complaint in [('{"model_type": "be', "not valid JSON"), ("[" * 100_000, "nests deeper")]:
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(lz.FileError, match=complaint):
            lz.load(tmp_path)


def test_a_hub_name_is_downloaded_and_a_path_is_not(tmp_path, monkeypatch):
    """The folder is laid out as in the hub's cache, where every file is a link to a blob."""
    theirs = saved(tmp_path / "blobs", "BertModel", BERT, max_shard_size=9000)
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for blob in (tmp_path / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    asked = []
    hub = types.SimpleNamespace(snapshot_download=lambda name, **_: asked.append(name) or snapshot)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.chdir(tmp_path)
    assert_agree(lz.load("someone/tiny-1.5B"), theirs)
    assert_agree(lz.load("snapshots/main"), theirs)
    for missing in ("someone/model.onnx", "./someone/tiny", "tiny"):
        with pytest.raises(lz.FileError, match="No such file"):
            lz.load(missing)
    assert asked == ["someone/tiny-1.5B"]


@pytest.mark.models
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "google-bert/bert-base-uncased",
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
    ],
)
def test_a_pretrained_model_matches_transformers(name):
    ours = lz.load(name)
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    theirs = kind.from_pretrained(name, dtype=torch.float32)
    inputs = {
        **INPUTS,
        "input_ids": IDS * 100 + 1000,
        "pixel_values": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32),
    }
    assert_agree(ours, theirs, inputs)
    assert_gradients_agree(ours, theirs, inputs, tolerance=5e-3)
