"""Embeddings are the pooled states of each text alone, however the texts are batched and padded."""

import json

import numpy as np
import pytest
from test_cpp_package import blocks

import lazulite as lz

WORDS = ["[PAD]", "[UNK]", *"abcdefgh"]


class Encoder(lz.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.dense = lz.nn.Embedding(len(WORDS), 32), lz.nn.Linear(32, 48)

    def forward(self, ids, mask):
        return self.dense(self.words(ids)).tanh()


@pytest.fixture
def tokenizer():
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: index for index, word in enumerate(WORDS)},
    }
    return lz.Tokenizer.from_str(json.dumps({"model": model, "pre_tokenizer": {"type": "BertPreTokenizer"}}))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(("pooling", "normalize"), [("mean", True), ("mean", False), ("cls", True)])
def test_texts_keep_their_order_and_padding_changes_nothing(tokenizer, rng, pooling, normalize):
    model = Encoder()
    texts = [" ".join(rng.choice(WORDS[2:], length)) for length in rng.integers(1, 70, 21)]
    vectors = lz.embed_texts(
        model, tokenizer, texts, pooling=pooling, normalize=normalize, max_length=50, batch_size=10
    )
    for text, vector in zip(texts, vectors, strict=True):
        states = model(np.array([tokenizer.encode(text)[:50]]), None).numpy()[0]
        expected = states.mean(0) if pooling == "mean" else states[0]
        np.testing.assert_allclose(vector, unit(expected) if normalize else expected, atol=1e-6)


def test_no_texts_and_empty_texts(tokenizer):
    assert lz.embed_texts(Encoder(), tokenizer, []).shape == (0, 48)
    assert lz.embed_texts(Encoder(), tokenizer, ["", ""]).tolist() == [[0] * 48] * 2


def test_declared_inputs_are_found_by_name():
    names = ["attention_mask", "token_type_ids", "input_ids"]
    mask, types, ids = inputs = [lz.input([-1, -1], dtype=lz.int32, name=name) for name in names]
    model = lz.extract(inputs, [lz.stack([ids, mask, types], -1).float()])
    given = np.array([[3, 5, 0], [2, 0, 0]])
    assert lz.embed(model, given, given != 0, normalize=False).tolist() == [[4, 1, 0], [2, 1, 0]]


def test_mistakes_are_explained(tokenizer):
    ids = np.ones((2, 3), np.int64)
    with pytest.raises(lz.Error, match=r"\[texts, tokens\], not \[2, 3\] and \[2, 2\]"):
        lz.embed(Encoder(), ids, ids[:, :2])
    with pytest.raises(lz.Error, match="'mean', 'cls', not 'max'"):
        lz.embed(Encoder(), ids, pooling="max")
    with pytest.raises(lz.Error, match="at least 1"):
        lz.embed_texts(Encoder(), tokenizer, ["a"], batch_size=0)
    x = lz.input([-1, -1], dtype=lz.int64)
    with pytest.raises(lz.Error, match="without a head"):
        lz.embed(lz.extract([x], [x.float()]), ids)


@pytest.mark.models
def test_the_manuals_texts_are_nearest_to_those_that_mean_the_same():
    exec(blocks("embeddings.md", "py")[0], names := {"lz": lz})
    assert names["cosines"][0, 1] > 0.5 > names["cosines"][0, 2]


@pytest.mark.models
def test_minilm_gives_the_embeddings_of_onnx_runtime():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    name = "sentence-transformers/all-MiniLM-L6-v2"
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = lz.Tokenizer(name)
    texts = ["A cat sleeps.", "Rates rose again. " * 30, "A kitten naps.", "Why is the sky blue? " * 9]
    batch = {name: value.numpy() for name, value in tokenizer(texts).items()}
    states = onnxruntime.InferenceSession(file).run(None, batch)[0]
    expected = unit((states * batch["attention_mask"][..., None]).sum(1))
    for source in (name, file):
        np.testing.assert_allclose(lz.embed_texts(lz.load(source), tokenizer, texts), expected, atol=2e-6)
