"""Archives of PyTorch, packages, Hugging Face folders, adapters and tokenizers past their readers' limits."""

import io
import json
import zipfile

import pytest
from handmade_pt2 import description, named, node, write_archive
from memory_cap import refusals_under_cap

import lazulite as lz

DEEP = "[" * 100_000 + "]" * 100_000


def listing(count):
    return "[" + "0," * count + "0]"


def assert_refused(causes, load="lz.load(path)"):
    """`causes` has a part of the error for each path."""
    for (path, cause), (error, _) in zip(causes.items(), refusals_under_cap(causes, load), strict=True):
        assert cause in str(error), path


def folders(root, usual, *cases):
    """Each case has the files that differ from the `usual` ones, and its cause."""
    causes = {}
    for number, (files, cause) in enumerate(cases):
        (folder := root / str(number)).mkdir()
        for name, contents in (usual | files).items():
            text = json.dumps(contents) if isinstance(contents, dict) else contents
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        causes[folder] = cause
    return causes


@pytest.fixture(scope="module")
def bomb():
    """300 MB of zeros under the name that marks TorchScript."""
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("m/constants.pkl", bytes(300 << 20))
    return held.getvalue()


def test_exported_programs(bomb, tmp_path):
    def inside_branches(levels):
        inner = [inside_branches(levels - 1)] if levels else []
        graph = {"as_graph": {"graph": {"inputs": [], "nodes": inner, "outputs": []}}}
        return node("prim::If", "y", {"as_bool": True}, graph)

    lists = [node("prim::ListConstruct", b, *[a] * 200) for a, b in zip("xabcde", "abcdey", strict=True)]
    repeated = [node("prim::ListConstruct", "a", "x"), node("aten::mul", "y", "a", {"as_int": 2**62})]
    views = [node("aten::t", "x", "x")] * 300
    texts = [
        (description([], [1] * 17), "limit of 16"),
        (description([], [2**25, 2**25]), "limit"),
        (
            description([]).replace('"nodes": [', '"nodes": [' + '{"target":0},' * 1_000_001),
            "more nodes than",
        ),
        (description([inside_branches(65)]), "nest deeper than the limit of 64"),
        (DEEP, "deeper than the limit of 512"),
        (listing(2**24), "more values than the limit"),
        (description(lists), "more items than the limit"),
        (description(repeated), "limit of 16384 items"),
        (description(views), "views of views"),
    ]
    causes = {write_archive(tmp_path / f"{i}.pt2", text): cause for i, (text, cause) in enumerate(texts)}
    (tmp_path / "bomb.pt2").write_bytes(bomb)
    assert_refused(causes | {tmp_path / "bomb.pt2": "unpacks to more than the limit"})


def test_torchscript_is_not_unpacked_past_the_limit(bomb):
    from lazulite import torchscript

    with pytest.raises(lz.FileError, match="unpacks to more than the limit"):
        torchscript.load(bomb)


def test_a_split_into_many_parts_takes_memory_by_their_number(tmp_path):
    split = node("aten::split_with_sizes", "", "x", {"as_ints": [1] * 5000})
    split["outputs"] = [{"as_tensors": [named("y")["as_tensor"]] * 5000}]
    path = write_archive(tmp_path / "model.pt2", description([split], [5000]))
    assert refusals_under_cap([path])[0][0] is None


def test_packages(bomb, tmp_path):
    inner = {"type": "Inference", "input": "a", "output": "b", "params": {"model": "inner.zip"}}
    cases = [
        ({"pipeline.json": DEEP}, "deeper than the limit of 64"),
        ({"pipeline.json": listing(2**20)}, "more values than the limit"),
        ({"pipeline.json": inner, "inner.zip": bomb}, "unpacks to more than the limit"),
    ]
    assert_refused(folders(tmp_path, {}, *cases), "lz.Pipeline(path)")


def test_hugging_face_folders(tmp_path):
    lz.save_safetensors({"a": lz.zeros(4)}, tmp_path / "weights")
    usual = {"model.safetensors": (tmp_path / "weights").read_bytes()}
    wide = {"model_type": "llama", "hidden_size": 2**24, "num_hidden_layers": 1024}
    long = {"model_type": "resnet", "hidden_sizes": [4] * 16, "depths": [1024] * 16}
    cases = [
        ({"config.json": DEEP}, "config.json: it nests deeper than the limit of 64"),
        ({"config.json": listing(2**22)}, "more values than the limit"),
        ({"config.json": "[" + "{}," * 200_000 + "0]"}, "does not hold a JSON object"),
        ({"config.json": {"model_type": "bert", "num_labels": 2**30}}, "from 1 to 1048576"),
        ({"config.json": wide}, "but the weights are only 1 tensors"),
        ({"config.json": long}, "describes 16384 layers"),
    ]
    assert_refused(folders(tmp_path, usual, *cases))


def test_adapters(tmp_path):
    cases = [
        ({"adapter_config.json": f'{{"r": {DEEP}}}'}, "deeper than the limit of 64"),
        ({"adapter_config.json": listing(2**20)}, "more values than the limit"),
        ({"adapter_config.json": {"alpha_pattern": dict.fromkeys(range(20_000), 1)}}, "more patterns than"),
        ({"adapter_config.json": {"alpha_pattern": {"a?" * 10_000: 1}}}, "expression is past the limit"),
    ]
    assert_refused(folders(tmp_path, {}, *cases), "lz.load_adapter(lz.nn.Linear(2, 2), path)")


def test_tokenizers_and_their_templates(tmp_path):
    def tokenizer(**parts):
        return {"tokenizer.json": {"model": {"vocab": {"a": 0}, "merges": []}} | parts}

    def doubling(stage, key, count, content="aa"):
        step = {"type": "Replace", "pattern": {"String": "a"}, "content": content}
        return tokenizer(**{stage: {"type": "Sequence", key: [step] * count}})

    spelling = {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}] * 60}
    template = {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A", "type_id": 0}}] * 300}
    cases = [
        ({"tokenizer.json": DEEP}, "deeper than the limit of 64"),
        ({"tokenizer_config.json": listing(2**23)}, "more values than the limit"),
        (tokenizer(added_tokens=[{"id": 1, "content": "a" * 5000}]), "token 1 is past the limit"),
        (doubling("normalizer", "normalizers", 60), "lengthen a text past the limit"),
        (doubling("decoder", "decoders", 60), "lengthen a text past the limit"),
        (tokenizer(pre_tokenizer=spelling), "lengthen a text past the limit"),
        (doubling("normalizer", "normalizers", 65), "more normalizers than the limit"),
        (doubling("normalizer", "normalizers", 1, "a" * 65), '"content" is past the limit'),
        (tokenizer(post_processor=template), "more items than the limit"),
        ({"chat_template.jinja": "a" * 2**21}, "past the limit of 1 MB"),
        ({"chat_template.jinja": "{% for a in range(999) %}" * 3 + "{% endfor %}" * 3}, "limit of its work"),
    ]
    usual = tokenizer() | {"chat_template.jinja": "a"}
    use = "(t := lz.Tokenizer(path)).decode(t.apply_chat_template([{'role': '', 'content': ''}]))"
    assert_refused(folders(tmp_path, usual, *cases), use)


@pytest.mark.parametrize(
    "name", ["generation_config.json", "preprocessor_config.json", "chat_template.jinja"]
)
def test_a_link_does_not_bring_in_a_file_from_outside_the_folder(name, tmp_path):
    real, linked = tmp_path / "real", tmp_path / "linked"
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    lz.save(lz.models.bert(vocab_size=8, **sizes), real)
    (real / "tokenizer.json").write_text('{"model": {"vocab": {"a": 0}, "merges": []}}')
    (real / name).write_text("{}")
    linked.mkdir()
    for path in real.iterdir():
        (linked / path.name).symlink_to(path)
    load = lz.Tokenizer if name.endswith(".jinja") else lz.load
    load(linked)

    (linked / name).unlink()
    (linked / name).symlink_to((real / name).rename(tmp_path / "private"))
    with pytest.raises(lz.FileError, match=f"{name} is a link that leaves the folder"):
        load(linked)
