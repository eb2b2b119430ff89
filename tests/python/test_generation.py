"""Generation gives the tokens of transformers, from a cache and a few plans."""

import collections
import copy
import json
import shutil
import subprocess
import threading

import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers
from cpp_examples import output_of_cpp_examples
from test_command_line import BUILD, lazulite
from test_cpp_package import blocks
from test_hugging_face import GPT2, LLAMA, LLAMA3, saved

import lazulite as lz

F = lz.nn.functional
PROMPT = [5, 17, 8, 40, 9, 31, 2]
ENDLESS = {"stop_token_ids": []}
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}<s>assistant:"
FAMILIES = {
    "llama": ("LlamaForCausalLM", {**LLAMA, "rope_parameters": LLAMA3, "max_position_embeddings": 2100}),
    "gpt2": ("GPT2LMHeadModel", {**GPT2, "n_positions": 200, "scale_attn_by_inverse_layer_idx": True}),
    # Wide enough for the kernel of narrow weights, and with a token for each byte.
    "bytes": ("LlamaForCausalLM", {**LLAMA, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 262}),
}


def byte_tokenizer(fallback=False):
    if fallback:
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "▁a": 257}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
        d = tokenizers.decoders
        tokenizer.decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)])
    else:
        letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in FAMILIES}
    for name, folder in made.items():
        saved(folder, *FAMILIES[name])
    byte_tokenizer().save(str(made["bytes"] / "tokenizer.json"))
    (made["bytes"] / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    (made["bytes"] / "chat_template.jinja").write_text(TEMPLATE)
    return made


def theirs(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def their_tokens(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    model.generation_config.eos_token_id = None
    whole = model.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options
    )
    return whole[0, len(prompt) :].tolist()


def assert_decodes_as_forward(model, ids, lengths):
    with lz.no_grad():
        whole = model(np.array([ids])).numpy()[0]
    decoder = lz.Decoder(model)
    for length in lengths:
        np.testing.assert_allclose(decoder.logits_after(ids[:length]), whole[length - 1], atol=5e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("penalty", [1.0, 1.7])
def test_greedy_tokens_are_those_of_transformers(folders, family, penalty):
    generator = lz.Generator.load(folders[family])
    result = generator.generate(PROMPT, max_new_tokens=30, repetition_penalty=penalty, **ENDLESS)
    assert result.ids == their_tokens(theirs(folders[family]), PROMPT, 30, repetition_penalty=penalty)
    assert (result.finish_reason, result.prompt_tokens, result.text) == ("length", len(PROMPT), "")


@pytest.mark.parametrize(
    ("family", "lengths"),
    [("llama", [1, 2, 3, 20, 330, 2048, 2049, 2060, 7]), ("gpt2", [200, 199, 1, 64, 65])],
)
def test_the_cache_serves_any_length_as_it_grows_and_shrinks(folders, rng, family, lengths):
    assert_decodes_as_forward(lz.load(folders[family]), rng.integers(0, 50, max(lengths)).tolist(), lengths)


def test_no_token_is_planned_and_none_takes_memory(folders):
    generator = lz.Generator.load(folders["llama"])
    generator.generate(PROMPT, max_new_tokens=2, **ENDLESS)
    before = lz.statistics()
    generator.generate(PROMPT[::-1][:5], max_new_tokens=300, **ENDLESS)
    after = lz.statistics()
    for count in ("plans_built", "system_allocations"):
        assert after[count] == before[count]


def test_a_second_turn_computes_only_what_is_new(folders):
    generator = lz.Generator.load(folders["llama"])
    longer = PROMPT * 100 + generator.generate(PROMPT * 100, max_new_tokens=3, **ENDLESS).ids

    def answer():
        before = lz.statistics()["kernels_run"]
        return generator.generate(longer, max_new_tokens=1).ids, lz.statistics()["kernels_run"] - before

    kept = answer()
    generator.clear_cache()
    fresh = answer()
    assert kept[0] == fresh[0]
    assert kept[1] < fresh[1] / 4


@pytest.mark.parametrize(
    ("weights", "group"),
    [("bfloat16", None), ("float16", None), ("int8", 0), ("int8", 32), ("int4", 32), ("int4", 0)],
)
def test_narrow_weights_give_what_their_floats_give(folders, rng, weights, group):
    narrow = lz.load(folders["bytes"])
    lz.narrow_weights(narrow, weights, group_size=group)
    wide = copy.deepcopy(narrow)
    lz.widen_weights(wide)
    ids = rng.integers(0, 262, 20).tolist()
    for rows in (1, 2, 5):
        few = np.array([ids[:rows]])
        np.testing.assert_allclose(narrow(few).numpy(), wide(few).numpy(), atol=2e-4)
    assert_decodes_as_forward(narrow, ids, [1, 2, 20])


def test_sixteen_bit_weights_stay_as_they_are_stored(folders, tmp_path):
    theirs(folders["bytes"]).to(torch.bfloat16).save_pretrained(tmp_path)
    stored, wide = lz.Generator.load(tmp_path), lz.Generator.load(tmp_path, weights="float32")
    assert str(stored.model.state_dict()["lm_head.weight_codes"].dtype).endswith("bfloat16")
    assert "lm_head.weight" in wide.model.state_dict()
    assert stored.generate(PROMPT, max_new_tokens=20, **ENDLESS).ids == their_tokens(
        theirs(tmp_path), PROMPT, 20
    )


def test_an_adapter_of_peft_gives_its_tokens(folders, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(theirs(folders["llama"]), config)
    adapted.save_pretrained(tmp_path)
    plain = lz.Generator.load(folders["llama"])
    without = plain.generate(PROMPT, max_new_tokens=20, **ENDLESS).ids
    lz.load_adapter(plain.model, tmp_path)
    for generator in (plain, lz.Generator.load(folders["llama"], adapter=tmp_path)):
        ids = generator.generate(PROMPT, max_new_tokens=20, **ENDLESS).ids
        assert ids == their_tokens(adapted, PROMPT, 20) != without


def test_a_tuned_model_answers_from_one_file(folders, tmp_path):
    generator = lz.Generator.load(folders["bytes"], weights="float32")
    model, question = generator.model, [{"role": "user", "content": "Hi"}]
    assert generator.generate(question, max_new_tokens=9).text != "é 😀"
    tokenizer = lz.Tokenizer.carried_by(model)
    ids = np.array([tokenizer.apply_chat_template(question) + tokenizer.encode("é 😀</s>")])
    optimizer = lz.optim.AdamW(model.parameters(), lr=2e-2)
    model.train()
    for _ in range(60):
        optimizer.step(F.next_token_loss(model(ids), ids))
    assert list(generator.stream(question)) == ["", "é", " ", "", "", "", "😀", ""]

    lz.save(model, tmp_path / "folder")
    lz.add_lora(model)
    lz.narrow_weights(model, "int8")
    lz.save(model, tmp_path / "tuned.lz")
    for path in ("tuned.lz", "folder"):
        result = lz.Generator.load(tmp_path / path).generate(question)
        assert (str(result), result.finish_reason) == ("é 😀", "stop")
    assert lazulite(f"run {tmp_path / 'tuned.lz'} --prompt Hi") == "é 😀\n"
    assert "[1, 2, 262]" in lazulite(f"run {tmp_path / 'tuned.lz'} --text Hi")


def test_a_saved_folder_keeps_the_tokenizer_that_it_has(folders, tmp_path):
    (tmp_path / "tokenizer.json").write_text("mine")
    lz.save(lz.load(folders["bytes"]), tmp_path)
    assert (tmp_path / "tokenizer.json").read_text() == "mine"


def test_the_manuals_cpp_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(blocks("generation.md", "python")[0], {})
    text = lz.Generator.load("tiny", weights="int8").generate("Once upon a time", max_new_tokens=20).text
    assert text
    assert output_of_cpp_examples("generation.md").startswith(text + "\n")


def test_a_file_that_a_link_reaches_outside_the_folder_is_not_carried(folders, tmp_path):
    shutil.copytree(folders["llama"], tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer.json").symlink_to(folders["bytes"] / "tokenizer.json")
    assert lz.Tokenizer.carried_by(lz.load(tmp_path)) is None


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2.0, "top_k": 0},
        {"top_k": 3},
        {"top_p": 0.7, "temperature": 3.0, "top_k": 0},
        {"min_p": 0.3},
    ],
)
def test_tokens_are_drawn_as_transformers_draws_them(options):
    logits = np.array([0.5, 2.0, -1.0, 1.5, 1.0, -3.0], np.float32)
    scores = torch.tensor(logits[None]) / options.get("temperature", 1)
    scores = transformers.TopKLogitsWarper(options.get("top_k") or 6)(None, scores)
    scores = transformers.TopPLogitsWarper(options.get("top_p", 1))(None, scores)
    expected = transformers.MinPLogitsWarper(options.get("min_p", 0))(None, scores).softmax(-1)[0].numpy()
    generator = lz.Generator(Table(np.tile(logits, (6, 1))))
    counts = collections.Counter(generator.generate([0], max_new_tokens=2000, seed=1, **options).ids)
    assert sorted(counts) == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose([counts[i] / 2000 for i in range(6)], expected, atol=0.04)


def test_a_seed_repeats_and_so_does_the_random_state(folders):
    generator = lz.Generator.load(folders["gpt2"])

    def draw(**seed):
        return generator.generate(PROMPT, max_new_tokens=20, temperature=5.0, **seed, **ENDLESS).ids

    assert draw(seed=3) == draw(seed=3) != draw(seed=4)
    first = draw()
    assert draw() != first
    lz.manual_seed(0)
    assert draw() == first


def test_generation_config_gives_the_defaults(folders, tmp_path):
    shutil.copytree(folders["llama"], tmp_path, dirs_exist_ok=True)
    plain = lz.Generator.load(tmp_path)
    greedy = plain.generate(PROMPT, max_new_tokens=6, **ENDLESS).ids
    sampling = {"temperature": 4.0, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.1, "max_new_tokens": 12}
    settings = {"do_sample": True, "eos_token_id": [999, greedy[3]], **sampling}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    generator = lz.Generator.load(tmp_path)
    assert (
        generator.generate(PROMPT, seed=1, **ENDLESS).ids
        == plain.generate(PROMPT, seed=1, **sampling, **ENDLESS).ids
    )
    for off in ({"do_sample": False}, {"temperature": 0}):
        result = generator.generate(PROMPT, repetition_penalty=1, **off)
        assert (result.ids, result.finish_reason) == (greedy[: greedy.index(greedy[3]) + 1], "stop")


class Table(lz.nn.Module):
    """A decoder defined in code, whose logits are the row of the last token."""

    def __init__(self, rows, mix=lambda x: x, **attention):
        super().__init__()
        self.rows, self.mix, self.attention = lz.parameter(rows), mix, attention or {"is_causal": True}

    def forward(self, ids):
        x = F.embedding(ids, self.rows)
        heads = x[:, None]
        return self.mix(x) + 0 * F.scaled_dot_product_attention(heads, heads, heads, **self.attention)[:, 0]


def reciting(tokenizer, ids):
    """A generator that follows each of `ids` with the next."""
    rows = np.zeros((262, 262), np.float32)
    rows[ids[:-1], ids[1:]] = 1
    return lz.Generator(Table(rows), lz.Tokenizer.from_str(tokenizer.to_str()))


@pytest.mark.parametrize("fallback", [False, True])
def test_pieces_are_whole_characters_and_end_before_a_stop_text(fallback):
    tokenizer = byte_tokenizer(fallback)
    ids = tokenizer.encode(">é日😀xyz").ids
    generator = reciting(tokenizer, ids)
    assert [piece for piece in generator.stream(">", max_new_tokens=len(ids) - 1) if piece] == [*"é日😀xyz"]
    assert set(generator.generate(">", max_new_tokens=4).text) == {"é", "\ufffd"}
    stream = generator.stream(">", stop=["日😀q", "yz"])
    assert [piece for piece in stream if piece] == ["é", "日😀x"]
    assert (stream.result().text, stream.result().finish_reason) == ("é日😀x", "stop")


def test_a_continuation_keeps_its_first_space():
    assert (
        reciting(byte_tokenizer(True), [62, 257, 258, 256, 65]).generate(">", max_new_tokens=4).text == " a A"
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mix": lambda x: x.cumsum(1)}, "Tokens must meet only in causal attention"),
        ({"is_causal": False}, "not marked as causal"),
        ({"is_causal": True, "attn_mask": np.full((1, 1), 2, np.float32)}, "a mask of its own"),
        ({"mix": lambda x: x.sum(-1, keepdim=True).cumsum(1) * x}, "other logits"),
    ],
)
def test_a_model_that_a_cache_does_not_serve_is_refused(rng, options, cause):
    with pytest.raises(lz.Error, match=cause):
        lz.Generator(Table(rng.standard_normal((9, 9), np.float32), **options)).generate([1])


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([1] * 200, {}, "200 tokens, which leaves no room in the model's context of 200"),
        ([1] * 190, {"max_new_tokens": 11}, "pass the model's context of 200; ask for at most 10"),
        ([], {}, "the prompt is empty"),
        ([1, 50], {}, "the token 50, but the model has 50 tokens"),
        ([-1], {"repetition_penalty": 2}, "the token -1"),
        ("text", {}, "needs a tokenizer"),
        ([1], {"stop": "."}, "needs a tokenizer"),
        ([{"role": "user"}], {}, '"role" and "content"'),
        (np.ones((2, 3), np.int64), {}, "one row"),
        ([1], {"max_new_tokens": -1}, "must not be negative"),
        ([1], {"temperature": float("nan")}, "the temperature must be"),
        ([1], {"top_p": 1.5}, "top-p must be from 0 to 1"),
        ([1], {"top_k": 5, "do_sample": False}, "sampling is turned off"),
    ],
)
def test_a_bad_request_names_its_cause(folders, prompt, options, cause):
    with pytest.raises(lz.Error, match=cause):
        lz.Generator.load(folders["gpt2"]).generate(prompt, **options)


def test_without_a_count_the_text_ends_with_the_context(folders):
    result = lz.Generator.load(folders["gpt2"]).generate([1] * 195, **ENDLESS)
    assert (len(result.ids), result.finish_reason) == (5, "length")


def test_a_classifier_is_refused(folders):
    with pytest.raises(lz.Error, match="its task is TokenClassification"):
        lz.Generator(lz.load_hugging_face(folders["gpt2"], task="token_classification"))


def test_threads_share_a_generator(folders):
    generator, results = lz.Generator.load(folders["llama"]), {}

    def write(first):
        results[first] = generator.generate([first, *PROMPT], max_new_tokens=25, **ENDLESS).ids

    threads = [threading.Thread(target=write, args=(first,)) for first in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    together = dict(results)
    for first in range(8):
        write(first)
    assert results == together


def test_the_command_writes_what_the_library_does(folders):
    folder = folders["bytes"]
    generator = lz.Generator.load(folder, weights="int8")
    line = f"run {folder} --weights int8 --max-new-tokens 8 --json"
    chat = [{"role": "system", "content": "S"}, {"role": "user", "content": "Hi"}]
    drawn = lazulite(f"{line} --prompt Hi --raw --temperature 3 --top-k 20 --seed 5")
    assert drawn["ids"] == generator.generate("Hi", max_new_tokens=8, temperature=3, top_k=20, seed=5).ids

    words = [BUILD / "bin/lazulite", *line.split(), "--chat", "--system", "S"]
    printed = subprocess.run(words, input=b"Hi\r\n\r\nMore\r\n", capture_output=True, check=True).stdout
    first, second = json.loads(b"[%s]" % printed.replace(b"}\n{", b"},{"))
    assert first["ids"] == generator.generate(chat, max_new_tokens=8).ids
    chat += [{"role": "assistant", "content": first["text"]}, {"role": "user", "content": "More"}]
    assert second["ids"] == generator.generate(chat, max_new_tokens=8).ids

    assert "--prompt or --chat" in lazulite(f"run {folder} --top-k 3", status=2)
    assert "excludes --output" in lazulite(f"run {folder} --prompt Hi --output out", status=2)
    assert "give --tokenizer" in lazulite(f"run {folders['gpt2']} --prompt Hi", status=1)


@pytest.mark.models
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_pretrained_model_writes_what_it_does_in_transformers(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = "The lighthouse keeper opened the door and"
    ids = tokenizer.encode(prompt)
    if tokenizer.chat_template:
        prompt = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
    expected = their_tokens(theirs(name), ids, 64)
    for weights in ("float32", None):
        result = lz.Generator.load(name, weights=weights).generate(prompt, max_new_tokens=64, **ENDLESS)
        assert result.ids == expected
        assert result.text == tokenizer.decode(expected, skip_special_tokens=True)
