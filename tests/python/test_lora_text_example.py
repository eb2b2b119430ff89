"""examples/lora_text: from Python to C++ to PyTorch, beside the same training in PEFT."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers

import lazulite as lz

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/lora_text"
PAIRS_FILE = EXAMPLE / "answers.tsv"
PAIRS = [line.split("\t") for line in PAIRS_FILE.read_text().splitlines()]
PROGRAMS = Path(os.environ["LAZULITE_BUILD"], "bin")


def losses_in_peft(folder, start, writes_text, steps):
    auto = transformers.AutoModelForCausalLM if writes_text else transformers.AutoModel
    model = peft.PeftModel.from_pretrained(
        auto.from_pretrained(folder, dtype=torch.float32), start, is_trainable=True
    ).eval()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()

    def encode(texts):
        rows = tokenizer.encode_batch(list(texts))
        return torch.tensor([row.ids for row in rows]), torch.tensor([row.attention_mask for row in rows])

    def embed(texts):
        ids, mask = encode(texts)
        return torch.nn.functional.normalize((model(ids, mask)[0] * mask[..., None]).sum(1))

    losses = []
    for _ in range(steps):
        if writes_text:
            ids, mask = encode(map("\n".join, PAIRS))
            loss = model(ids, mask, labels=ids.masked_fill(mask == 0, -100)).loss
        else:
            questions, answers = map(embed, zip(*PAIRS, strict=True))
            loss = torch.nn.functional.cross_entropy(20 * questions @ answers.T, torch.arange(len(PAIRS)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def check_the_job(folder, tmp_path, capsys, monkeypatch):
    def add_and_keep_the_start(model, *arguments, add=lz.add_lora, **options):
        add(model, *arguments, **options)
        lz.save_adapter(model, tmp_path / "start")

    monkeypatch.setattr(lz, "add_lora", add_and_keep_the_start)
    arguments = [str(folder), str(PAIRS_FILE), str(tmp_path / "adapter")]
    runpy.run_path(str(EXAMPLE / "tune.py"))["main"](*arguments)
    output = capsys.readouterr().out + subprocess.check_output(
        [PROGRAMS / "lora_text", *arguments], text=True
    )
    losses = [float(number) for number in re.findall(r"loss (\S+)", output)]
    runpy.run_path(str(EXAMPLE / "to_pytorch.py"))["main"](arguments[0], arguments[2])
    largest, difference = map(
        float, re.search(r"output (\S+), largest difference (\S+)", capsys.readouterr().out).groups()
    )

    writes_text = "CausalLM" in Path(folder, "config.json").read_text()
    expected = losses_in_peft(folder, tmp_path / "start", writes_text, steps=10)
    print(f"Lazulite {losses}\nPEFT {expected}\noutputs up to {largest} differ by {difference}")
    np.testing.assert_allclose(losses, expected, rtol=1e-3, atol=1e-5)
    assert losses[-1] < losses[4] < losses[0]
    assert difference < 1e-4 * largest


@pytest.mark.parametrize("kind", [transformers.BertModel, transformers.LlamaForCausalLM])
def test_on_a_small_model(kind, tmp_path, capsys, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind(kind.config_class(vocab_size=260, **sizes)).save_pretrained(tmp_path / "model")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], show_progress=False, special_tokens=["<pad>"])
    tokenizer.save(str(tmp_path / "model/tokenizer.json"))
    check_the_job(tmp_path / "model", tmp_path, capsys, monkeypatch)


def downloaded(name):
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])


@pytest.mark.models
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_on_a_pretrained_model(name, tmp_path, capsys, monkeypatch):
    check_the_job(downloaded(name), tmp_path, capsys, monkeypatch)


@pytest.mark.models
def test_an_int8_base_trains_within_400_megabytes():
    command = [PROGRAMS / "narrow_lora", downloaded("HuggingFaceTB/SmolLM2-135M-Instruct"), "int8", "400"]
    output = subprocess.check_output(command, text=True)
    print(output)
    losses = [float(number) for number in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0]
    assert int(re.findall(r"peak (\d+) MB", output)[-1]) <= 400
