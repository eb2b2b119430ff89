"""The tokenizer gives the ids and the text that the `tokenizers` package does."""

# ruff: noqa: RUF001 (the samples are in many scripts)

import json
import random

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

import lazulite as lz

SENTENCES = [
    "Don't panic! It's 42, isn't it? We've paid $3,500.75 (+10%) in 2024 . I 'm sure ' yes ' , they 're",
    "Größere Übungen für die Straße; ça coûte très cher, n'est-ce pas ? ¿Dónde está el niño?",
    "ΟΔΥΣΣΕΥΣ ταξίδεψε στην Ιθάκη. İstanbul'da ılık bir gün. Съешь ещё этих мягких булок.",
    "今天天气很好，我们去公园吧。東京タワーは３３３メートルです。ｶﾀｶﾅ 안녕하세요, 세계!",
    "مرحباً بالعالم ١٢٣ שָׁלוֹם עוֹלָם नमस्ते दुनिया १२३ สวัสดีชาวโลก Tiếng Việt có dấu",
    "👩‍👩‍👧 🇯🇵 👍🏽 ❤️ ﬁne ½ x² Ⅻ ǅ",
    "e\u0301\u0323 a\u0323\u0301 soft\u00adhyphen zero\u200bwidth \ufffd \x00\x7f",
    "def f(x):\n\treturn  x_1 ** 2   # two\r\n\r\n    \u00a0\u2003\u3000\x85\x0b\x1c end  ",
    "[CLS] a<s>b </s> <mask> x  <mask>y [MASK] New York new yorker <|im_end|><|endoftext|> <pad> ▁ ##ing",
    "",
    " ",
    "a" * 120,
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "<s>", "</s>"]


def texts(count):
    """The sentences, then seeded patchworks of them."""
    generator = random.Random(0)
    whole = " ".join(SENTENCES)
    for index in range(count):
        starts = [generator.randrange(len(whole)) for _ in range(generator.randrange(1, 12))]
        patches = (whole[start : start + generator.randrange(1, 14)] for start in starts)
        yield SENTENCES[index] if index < len(SENTENCES) else "".join(patches)


def trained(model, alphabet=(), pieces=None, **stages):
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    trainer = trainers.BpeTrainer if isinstance(model, models.BPE) else trainers.WordPieceTrainer
    options = {"special_tokens": SPECIAL, "initial_alphabet": list(alphabet), "show_progress": False}
    tokenizer.train_from_iterator(
        SENTENCES[:4] + SENTENCES[7:], trainer(vocab_size=700, **options, **pieces or {})
    )
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("[MASK]", rstrip=True)])
    tokenizer.add_tokens(
        [AddedToken("New York", single_word=True), AddedToken("<|im", normalized=False), "<|im_end|>"]
    )
    return tokenizer


def word_piece(**changes):
    stages = {
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": splitters.BertPreTokenizer(),
        "post_processor": processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        "decoder": decoders.WordPiece(),
    }
    return trained(models.WordPiece(unk_token="[UNK]"), **stages | changes)


def byte_level(ignore_merges=False, **changes):
    stages = {"pre_tokenizer": splitters.ByteLevel(add_prefix_space=False), "decoder": decoders.ByteLevel()}
    return trained(
        models.BPE(ignore_merges=ignore_merges), splitters.ByteLevel.alphabet(), **stages | changes
    )


def characters(**stages):
    return trained(models.BPE(unk_token="[UNK]"), **stages)


def with_byte_fallback(**stages):
    stages["decoder"] = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    file = json.loads(characters(**stages).to_str())
    vocabulary = file["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    file["model"] |= {"byte_fallback": True, "fuse_unk": True}
    return Tokenizer.from_str(json.dumps(file))


TEMPLATE = processors.TemplateProcessing(
    single="<s> $A:1", pair="<s> $B </s>:2 $A:1", special_tokens=[("<s>", 4), ("</s>", 5)]
)
KINDS = {
    "bert": word_piece,
    "cased bert": lambda: word_piece(normalizer=normalizers.BertNormalizer(False, False, True, False)),
    "gpt2": lambda: byte_level(post_processor=processors.ByteLevel()),
    "roberta": lambda: byte_level(
        pre_tokenizer=splitters.ByteLevel(),
        post_processor=processors.RobertaProcessing(("</s>", 5), ("<s>", 4)),
    ),
    "smollm": lambda: byte_level(
        pre_tokenizer=splitters.Sequence([splitters.Digits(True), splitters.ByteLevel(False)])
    ),
    "llama3": lambda: byte_level(
        ignore_merges=True,
        normalizer=normalizers.NFC(),
        pre_tokenizer=splitters.Sequence(
            [splitters.Split(Regex(LLAMA3_WORDS), "isolated"), splitters.ByteLevel(False, use_regex=False)]
        ),
        post_processor=processors.Sequence([processors.ByteLevel(), TEMPLATE]),
    ),
    "llama2": lambda: with_byte_fallback(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "mistral": lambda: with_byte_fallback(
        pre_tokenizer=splitters.Metaspace(prepend_scheme="first", split=False)
    ),
    "metaspace": lambda: characters(
        normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(r"\s+"), " ")]),
        pre_tokenizer=splitters.Metaspace(),
        decoder=decoders.Metaspace(),
    ),
    "word ends": lambda: trained(
        models.BPE(unk_token="[UNK]", fuse_unk=True),
        pieces={"end_of_word_suffix": "</w>", "continuing_subword_prefix": "##"},
        normalizer=normalizers.Sequence(
            [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
        ),
        pre_tokenizer=splitters.Whitespace(),
        decoder=decoders.BPEDecoder(),
    ),
    "plain splits": lambda: characters(
        normalizer=normalizers.Sequence([normalizers.NFD(), normalizers.Strip()]),
        pre_tokenizer=splitters.Sequence(
            [splitters.CharDelimiterSplit("e"), splitters.Digits(), splitters.WhitespaceSplit()]
        ),
    ),
    **{
        behavior: lambda behavior=behavior: word_piece(
            pre_tokenizer=splitters.Sequence(
                [splitters.Split(Regex(r"\S"), behavior, invert=True), splitters.Punctuation(behavior)]
            )
        )
        for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]
    },
}


def twin(theirs):
    return lz.Tokenizer.from_str(theirs.to_str())


def assert_same(ours, theirs, samples):
    previous = ""
    for text in samples:
        ids = theirs.encode(text).ids
        assert ours.encode(text) == ids, ascii(text)
        for skip in (True, False):
            assert ours.decode(ids[:-1], skip) == theirs.decode(ids[:-1], skip), ascii(text)
            pair = theirs.encode(previous, text, add_special_tokens=skip)
            batch = ours(previous, text, add_special_tokens=skip)
            assert batch["input_ids"].tolist() == [pair.ids]
            assert batch["token_type_ids"].tolist() == [pair.type_ids]
        previous = text


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_decoded_text_match(kind):
    theirs = KINDS[kind]()
    ours = twin(theirs)
    assert len(ours) == theirs.get_vocab_size()
    assert_same(ours, theirs, texts(120))


def test_special_tokens_can_be_read_as_text():
    theirs = byte_level()
    ours = twin(theirs)
    theirs.encode_special_tokens = True
    ids = ours.encode(SENTENCES[8], split_special_tokens=True)
    assert ids == theirs.encode(SENTENCES[8]).ids
    assert ours.token_to_id("</s>") not in ids


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_truncation_and_padding_match(strategy, side):
    theirs = word_piece()
    ours = twin(theirs)
    theirs.enable_padding(direction=side, pad_id=1, pad_to_multiple_of=4)
    longest = 9 if strategy == "longest_first" else 4
    pairs = [("a e i o u " * 2)[: 2 * n] for n in range(longest)]
    firsts, seconds = zip(*[(first, second) for first in pairs for second in pairs], strict=True)
    for limit in (7, 8, 12):
        theirs.enable_truncation(limit, strategy=strategy, direction=side)
        expected = theirs.encode_batch(list(zip(firsts, seconds, strict=True)))
        options = {"truncation": strategy, "truncation_side": side, "padding_side": side}
        batch = ours(firsts, seconds, max_length=limit, pad_to_multiple_of=4, **options)
        for name, field in [
            ("input_ids", "ids"),
            ("attention_mask", "attention_mask"),
            ("token_type_ids", "type_ids"),
        ]:
            assert batch[name].tolist() == [getattr(row, field) for row in expected]


def test_a_folder_names_the_tokens_for_padding_and_ending(tmp_path):
    theirs = byte_level()
    theirs.enable_truncation(3)
    theirs.save(str(tmp_path / "tokenizer.json"))
    config = {"eos_token": {"content": "</s>"}, "pad_token": "<s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    ours = lz.Tokenizer(tmp_path)
    assert (ours.pad_token_id, ours.eos_token_id, ours.stored_max_length) == (4, 5, 3)
    ids = ours(["a", SENTENCES[0]])["input_ids"]
    assert set(ids.numpy()[0, 1:]) == {4}
    assert ours.decode(ids[1]) == ours.decode(np.array(ids[1].tolist())) == SENTENCES[0]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"normalizer": {"type": "Precompiled"}}, 'normalizer "Precompiled" is not supported'),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]}},
            "UnicodeScripts",
        ),
        ({"decoder": {"type": "CTC"}}, 'decoder "CTC"'),
        ({"post_processor": {"type": "Other"}}, 'post-processor "Other"'),
        ({"model": {"vocab": [["a", 0.5]]}}, 'model "Unigram" is not supported'),
        ({"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "is not in the vocabulary"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, '"a" must be a whole number'),
        ({"model": None}, '"model" is missing'),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}, "content": ""}}, "regular expression"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(change, complaint):
    with pytest.raises(lz.FileError, match=complaint):
        lz.Tokenizer.from_str(json.dumps({"model": {"vocab": {"a": 0}, "merges": []}} | change))


def test_mistakes_are_explained(tmp_path):
    ours = twin(word_piece())
    bare = lz.Tokenizer.from_str('{"model": {"vocab": {"a": 0}, "merges": []}}')
    backtracking = twin(word_piece(pre_tokenizer=splitters.Split(Regex(r"(b+)+c"), "isolated")))
    for mistake, complaint in [
        (lambda: lz.Tokenizer(tmp_path), "tokenizer.json.*No such file"),
        (lambda: lz.Tokenizer.from_str("{"), "not valid JSON"),
        (lambda: ours.encode(b"ab\xff"), "not UTF-8, from byte 2"),
        (lambda: ours.decode([10**6]), "no token has the id 1000000"),
        (lambda: ours.encode("a", max_length=1), "no room for the 2 special tokens"),
        (lambda: ours("a", "a a a", max_length=5, truncation="only_first"), "second text may not be cut"),
        (lambda: ours("a", padding_side="up"), "padding_side must be one of 'right', 'left'"),
        (lambda: bare(["a", "aa"]), "no token for padding"),
        (lambda: backtracking.encode("b" * 60), "takes too long"),
    ]:
        with pytest.raises(lz.Error, match=complaint):
            mistake()


@pytest.mark.parametrize("unit", ["a", " ", "\n ", "7", "\u0301\u0323", " <mask>", "天"])
def test_a_long_run_of_one_kind_finishes(unit):
    """At quadratic cost, these would take hours."""
    text = "e" + unit * (100_000 // len(unit))
    theirs = KINDS["llama3"]()
    assert twin(theirs).encode(text) == theirs.encode(text).ids


PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "FacebookAI/roberta-base",
]


@pytest.mark.models
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers_match(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(name, "tokenizer.json")
    ours, theirs = lz.Tokenizer(path), Tokenizer.from_file(path)
    theirs.no_padding()
    theirs.no_truncation()
    assert_same(ours, theirs, texts(1000))
