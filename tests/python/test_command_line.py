"""The `lazulite` command, run as a user runs it."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import transformers
from onnx_export import Function
from PIL import Image

import lazulite as lz

BUILD = Path(os.environ["LAZULITE_BUILD"])
BATCH = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)


def lazulite(line, status=0, program=BUILD / "bin/lazulite"):
    result = subprocess.run([program, *shlex.split(line)], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    if status in (1, 2):
        assert not result.stdout
        return result.stderr
    return json.loads(result.stdout) if "--json" in line else result.stdout


class Net(lz.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = lz.nn.Conv2d(3, 4, 3, padding=1)
        self.second = lz.nn.Conv2d(4, 6, 1)
        self.fc = lz.nn.Linear(6, 5)

    def forward(self, x):
        early = self.first(x)
        early.name = "early"
        late = self.second(early.relu())
        late.name = "late"
        return self.fc(late.mean((2, 3)))


def save(net, path):
    lz.save(net, path, inputs=[lz.input((-1, 3, 32, 32), name="image")], output_names=["scores"])


@pytest.fixture(autouse=True)
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = Net()
    save(module, "net.onnx")
    np.save("batch.npy", BATCH)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)).resize(
        (60, 45), Image.Resampling.BICUBIC
    ).save("photo.png")
    return module


def test_info():
    facts = lazulite("info net.onnx --shape image=8,3,32,32 --parameters --json")
    assert facts["inputs"] == [{"name": "image", "dtype": "float32", "shape": [-1, 3, 32, 32]}]
    assert (facts["parameters"], facts["ops"]["conv"]) == (112 + 30 + 35, 2)
    assert facts["flops"] == 2 * 8 * (32 * 32 * (4 * 27 + 6 * 4) + 30)
    assert facts["planned_bytes"] > 0
    assert facts["parameter_list"][0] == {"name": "first.weight", "dtype": "float32", "shape": [4, 3, 3, 3]}
    text = lazulite("info net.onnx")
    assert re.search(r"scores +float32\[\?, 5\]", text)
    assert "270 kFLOPs" in text


def test_info_says_when_made_up_inputs_do_not_fit():
    x = lz.input((-1, -1), name="x")
    lz.save(lz.extract([x], [x.reshape(-1, 7)]), "odd.lz")
    assert "need --shape" in lazulite("info odd.lz")
    assert lazulite("info odd.lz --shape 2x7 --json")["flops"] == 0


def test_run_on_arrays(net):
    expected = net(lz.array(BATCH)).numpy()
    np.savez("inputs.npz", image=BATCH)
    for index, given in enumerate(["--input image=batch.npy", "batch.npy", "inputs.npz"]):
        lazulite(f"run net.onnx {given} --output out/{index}")
        np.testing.assert_allclose(np.load(f"out/{index}/scores.npy"), expected, atol=1e-6)
    (output,) = lazulite("run --input batch.npy net.onnx --json")["outputs"]
    np.testing.assert_allclose(np.reshape(output["values"], output["shape"]), expected, atol=1e-6)
    assert "float32[2, 6, 32, 32]" in lazulite("run net.onnx batch.npy --tensor late")


def test_an_outputs_name_stays_in_the_folder():
    names = ["../up", ".._up", "/root\x1b[2J"]
    lz.save(Function(lambda x: (x + 1, x + 2, x + 3)), "odd.lz", inputs=[BATCH], output_names=names)
    assert "\x1b" not in lazulite("run odd.lz batch.npy -o out")
    assert "\x1b" not in lazulite("run odd.lz batch.npy --tensor \x1b[2J", 1)
    assert sorted(os.listdir("out")) == [".._up.npy", ".._up_1.npy", "_root_[2J.npy"]
    np.testing.assert_array_equal(np.load("out/.._up_1.npy"), BATCH + 2)


@pytest.mark.parametrize("family", ["ViT", "ResNet"])
def test_a_photo_gets_the_labels_that_transformers_gives(family):
    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(["ant", "bee", "cat"])), "initializer_range": 0.3}
    if family == "ViT":
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.ViTConfig(image_size=32, **sizes, **labels)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **labels)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, image_std=[0.2, 0.3, 0.4])
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained("folder")
    processor.save_pretrained("folder")
    expected = model(**processor(Image.open("photo.png"), return_tensors="pt")).logits[0].softmax(0).tolist()
    lazulite("convert folder tuned.onnx")
    for path in ("folder", "tuned.onnx"):
        (prediction,) = lazulite(f"run {path} photo.png --json")["predictions"]
        shares = {each["label"]: each["probability"] for each in prediction["labels"]}
        assert [shares[name] for name in ("ant", "bee", "cat")] == pytest.approx(expected, abs=0.003)


def test_text_gets_the_labels_that_transformers_gives():
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film"]
    tokenizer = tokenizers.BertWordPieceTokenizer({word: index for index, word in enumerate(words)})
    config = transformers.DistilBertConfig(
        vocab_size=7,
        dim=8,
        n_layers=1,
        n_heads=2,
        hidden_dim=8,
        id2label={0: "no", 1: "yes"},
        initializer_range=0.5,
    )
    model = transformers.DistilBertForSequenceClassification(config).eval()
    model.save_pretrained("folder")
    tokenizer.save("folder/tokenizer.json")
    predictions = lazulite("run folder --text 'Good film' --text bad --json")["predictions"]
    for text, prediction in zip(["Good film", "bad"], predictions, strict=True):
        share, index = model(torch.tensor([tokenizer.encode(text).ids])).logits[0].softmax(0).max(0)
        assert prediction["labels"][0]["label"] == config.id2label[index.item()]
        assert prediction["labels"][0]["probability"] == pytest.approx(share.item(), abs=1e-5)


def test_convert(net):
    lazulite("convert net.onnx net.lz --metadata author=a=b")
    lazulite("convert net.lz body.onnx --to late")
    lazulite("convert net.lz weights.safetensors")
    assert lz.load("net.lz").metadata["author"] == "a=b"
    assert [each.name for each in onnx.load("body.onnx").graph.output] == ["late"]
    assert lz.load_safetensors("weights.safetensors").keys() == net.state_dict().keys()
    assert lazulite("compare net.onnx net.lz --json")["first_difference"] is None


@pytest.mark.parametrize("other", ["other.onnx", "other.lz"])
def test_compare_names_the_first_node_that_differs(net, other):
    net.second.bias.write(net.second.bias.numpy() + 0.01)
    net.fc.weight.write(net.fc.weight.numpy() * 2)
    save(net, other)
    report = lazulite(f"compare net.onnx {other} --json", status=3)
    node = report["first_difference"]
    assert (node["name"], node["weights"]) == ("late", ["second.bias"])
    assert node["absolute"] == pytest.approx(0.01, rel=1e-3)
    assert [each["name"] for each in report["weights"]] == ["second.bias", "fc.weight"]
    assert re.search(r"first node that differs\n +late", lazulite(f"compare net.onnx {other}", status=3))
    assert "The outputs agree" in lazulite(f"compare net.onnx {other} --tolerance 10")


def test_compare_finds_a_changed_op_and_a_nan():
    model = onnx.load("net.onnx")
    (node,) = (each for each in model.graph.node if each.op_type == "Relu")
    old, node.output[0] = node.output[0], "activated"
    for user in model.graph.node:
        user.input[:] = ["activated" if name == old else name for name in user.input]
    onnx.save(model, "a.onnx")
    for op in ("Softplus", "Sqrt"):
        node.op_type = op
        onnx.save(model, "b.onnx")
        assert lazulite("compare a.onnx b.onnx --json", status=3)["first_difference"]["name"] == "activated"


def test_bench():
    report = lazulite("bench net.onnx --runs 7 --seconds 0 --threads 1 --shape 4,3,32,32 --profile --json")
    assert (report["runs"], report["threads"], report["inputs"][0]["shape"]) == (7, 1, [4, 3, 32, 32])
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["peak_bytes"] > report["planned_bytes"] > 0
    assert sum(row["calls"] for row in report["profile"] if "conv" in row["op"]) == 2


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("", 2, "compare"),
        ("inf net.onnx", 2, "inf"),
        ("compare net.onnx", 2, "B is required"),
        ("bench net.onnx --runs 0", 2, "--runs"),
        ("bench net.onnx --precision int3", 2, "int3"),
        ("info absent.onnx --json", 1, 'cannot load "absent.onnx": No such file'),
        ("info batch.npy", 1, "none of the formats"),
        ("info net.onnx --shape image=1,x", 1, "not a shape"),
        ("info net.onnx --shape picture=1", 1, 'expects "image": float32[?, 3, 32, 32]'),
        ("run net.onnx", 1, 'expects "image"'),
        ("run net.onnx --input image=double.npy", 1, "is float64[2, 3, 32, 32]"),
        ("run net.onnx batch.npy batch.npy", 1, "more files"),
        ("run net.onnx batch.npy --output net.onnx", 1, "net.onnx"),
        ("run net.onnx --text hello", 1, "tokenizer.json"),
        ("convert net.onnx net.pb", 1, ".lz, .safetensors, .onnx"),
    ],
)
def test_a_mistake_gets_its_cause_and_a_status(line, status, complaint):
    np.save("double.npy", BATCH.astype(np.float64))
    assert complaint in lazulite(line, status)


def test_the_manuals_examples_run_with_the_installed_command(tmp_path):
    prefix = tmp_path / "installed here"
    for component in ("library", "command"):
        command = ["cmake", "--install", BUILD, "--prefix", prefix, "--component", component]
        subprocess.run(command, check=True, capture_output=True)
    Image.open("photo.png").save("photo.jpg")
    page = (Path(__file__).resolve().parents[2] / "docs/command-line.md").read_text()
    lines = re.findall(r"^lazulite (.*)", page, flags=re.M)
    assert {line.split()[0] for line in lines} >= {"info", "run", "convert", "compare", "bench"}
    for line in lines:
        assert lazulite(line, program=prefix / "bin/lazulite")
        assert "Example: lazulite" in lazulite(f"{line.split()[0]} --help")
