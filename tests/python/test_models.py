"""The model definitions take torchvision's and Hugging Face's weights, and give their outputs."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torchvision
import transformers
from safetensors.torch import load_file
from torch_parity import assert_close

import lazulite as lz
from checkpoint_names import with_checkpoint_names

SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
TEXT = {"vocab_size": 50, **SIZES}
IDS = np.random.default_rng(0).integers(50, size=(3, 7))
MASK = (np.arange(7) < np.array([[7], [3], [5]])).astype(np.int64)
IMAGES = np.random.default_rng(0).normal(size=(3, 3, 64, 64)).astype(np.float32)


def with_large_weights(model):
    """The first weights are too small for attention to depend much on its scores."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("resnet34", {}),
        ("mobilenet_v2", {"width_mult": 0.35, "dropout": 0.0}),
        ("mobilenet_v3_large", {"width_mult": 0.75, "dropout": 0.0}),
    ],
)
def test_a_convnet_matches_torchvision(name, settings):
    ours = getattr(lz.models, name)(num_classes=7, **settings)
    theirs = torchvision.models.get_model(name, num_classes=7, **settings)
    assert [path for path, _ in ours.named_parameters()] == [path for path, _ in theirs.named_parameters()]
    for (path, own), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        if other.numel() > 1000:
            assert own.numpy().std() == pytest.approx(other.std().item(), rel=0.15), path
    ours.load_state_dict(theirs.state_dict())
    for training in (True, False):
        assert_close(ours.train(training)(IMAGES), theirs.train(training)(torch.tensor(IMAGES)), name, 1e-3)


def test_bert_matches_with_padding_and_token_types():
    theirs = with_large_weights(transformers.BertModel(transformers.BertConfig(**TEXT)))
    ours = lz.models.bert(**TEXT).eval()
    ours.load_state_dict(theirs.state_dict())
    inputs = (IDS, MASK, IDS % 2)
    for pair in zip(ours(*inputs), theirs(*map(torch.tensor, inputs))[:2], strict=True):
        assert_close(*pair, "BERT", 1e-4)
    with pytest.raises(lz.Error, match="513 tokens but the model has 512 positions"):
        ours(np.zeros((1, 513), np.int64))


def test_vit_loads_a_saved_checkpoint(tmp_path):
    theirs = with_large_weights(transformers.ViTModel(transformers.ViTConfig(image_size=64, **SIZES)))
    theirs.save_pretrained(tmp_path)
    stored = load_file(tmp_path / "model.safetensors")
    assert stored.keys() == with_checkpoint_names(theirs.state_dict()).keys()
    ours = lz.models.vit(image_size=64, **SIZES).eval()
    ours.load_state_dict(stored)
    for pair in zip(ours(IMAGES), theirs(torch.tensor(IMAGES))[:2], strict=True):
        assert_close(*pair, "ViT", 1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_llama_matches_with_padding_and_positions(tied):
    settings = {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": tied, **TEXT}
    theirs = with_large_weights(transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings)))
    ours = lz.models.llama_for_causal_lm(**settings).eval()
    ours.load_state_dict(theirs.state_dict())
    assert len(list(ours.parameters())) == len(list(theirs.parameters()))
    inputs = (IDS, np.ascontiguousarray(MASK[:, ::-1]), IDS % 9)
    real = inputs[1] == 1
    assert_close(ours(*inputs)[real], theirs(*map(torch.tensor, inputs)).logits[real], "Llama", 1e-4)


@pytest.mark.parametrize(
    ("make", "example", "other"),
    [
        (lambda: lz.models.mobilenet_v3_small(5, 0.25), IMAGES, IMAGES[:2]),
        (lambda: lz.models.vit(image_size=64, add_pooling_layer=False, **SIZES), IMAGES, IMAGES[:2]),
        (lambda: lz.models.bert(add_pooling_layer=False, **TEXT), lz.input((-1, -1), "int64"), IDS),
        (lambda: lz.models.llama(**TEXT), lz.input((-1, -1), "int64"), IDS),
    ],
    ids=["mobilenet", "vit", "bert", "llama"],
)
def test_a_model_can_be_copied_pickled_and_saved_for_other_sizes(make, example, other, tmp_path):
    model = make().eval()
    lz.save(model, tmp_path / "model.lz", inputs=[example])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), lz.load(tmp_path / "model.lz")):
        np.testing.assert_allclose(twin(other).numpy(), model(other).numpy(), rtol=1e-4, atol=1e-6)


def test_a_head_can_be_replaced_and_shows_in_the_summary():
    model = lz.models.resnet18()
    assert isinstance(model.layer1[0].conv1, lz.nn.Conv2d) and isinstance(model.bn1, lz.nn.BatchNorm2d)
    model.freeze()
    model.fc = lz.nn.Linear(model.fc.in_features, 10)
    lines = lz.summary(model, [IMAGES], depth=1).splitlines()
    assert lines[1].split() == ["ResNet", "float32[3,", "10]", "11,181,642", "5,130"]
