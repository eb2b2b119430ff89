"""Packages, the Net task, graphs, registries and dynamic batching."""

import io
import json
import os
import shutil
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import small_packages as small
from cpp_examples import output_of_cpp_examples
from PIL import Image
from test_cpp_package import blocks

import lazulite as lz
import mmdeploy_layout as layout
from mmdeploy_layout import task
from mobile_converters import to_mnn

PHOTO = small.photo(61, 97)
DOUBLE = "g (float[N,W] x) => (float[N,W] y) { y = Add(x, x) }"
LOOKUP = (
    "g (int64[N] x) => (float[N] y) { y = Gather(table, x) }",
    {"table": np.arange(100, dtype=np.float32)},
)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return small.classifier(tmp_path_factory.mktemp("classifier"), class_names=list("abcdefghij"))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return small.detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture
def register():
    names = []

    def add(name, function, **options):
        names.append(name)
        lz.register_task(name, lambda config, package: function, **options)

    yield add
    for name in names:
        lz.register_task(name, None)


def zipped(folder, prefix="", extra=()):
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                archive.writestr(prefix + str(path.relative_to(folder)), path.read_bytes())
        for name, contents in extra:
            archive.writestr(name, contents)
    return held.getvalue()


def graph(inputs, outputs, *tasks):
    return {"type": "Pipeline", "input": inputs, "output": outputs, "tasks": tasks}


def inference(model, inputs, outputs):
    return {"type": "Inference", "input": inputs, "output": outputs, "params": {"model": model}}


DETECT_THEN_CLASSIFY = json.loads(blocks("pipeline-configs.md", "json")[0])


def test_a_package_is_a_folder_a_zip_or_bytes(classifier, tmp_path):
    expected = lz.Pipeline(classifier)(PHOTO)
    assert [each["label"] for each in expected] == ["abcdefghij"[each["label_id"]] for each in expected]
    (tmp_path / "model.ZIP").write_bytes(zipped(classifier))
    from_a_mac = zipped(classifier, "model/", [("__MACOSX/model/._pipeline.json", "")])
    for source in (
        str(tmp_path / "model.ZIP"),
        from_a_mac,
        zipped(classifier, "./"),
        zipped(classifier, "a\\"),
        lz.Package(classifier),
    ):
        assert lz.Pipeline(source)([PHOTO]) == [expected]


def test_configs_as_an_editor_saves_them(classifier, tmp_path):
    shutil.copytree(classifier, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert lz.Pipeline(tmp_path)(PHOTO) == lz.Pipeline(classifier)(PHOTO)


def test_an_image_is_an_array_a_path_or_a_files_bytes(classifier, tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(PHOTO).save(path)
    pipeline = lz.Pipeline(classifier)
    expected = pipeline(PHOTO)
    for image in (
        path,
        str(path),
        path.read_bytes(),
        Image.fromarray(PHOTO),
        {"ori_img": PHOTO},
        np.asfortranarray(PHOTO),
    ):
        assert pipeline(image) == expected
    assert lz.Pipeline(classifier, channel_order="bgr")(path) == expected
    assert pipeline(PHOTO[..., 0]) == pipeline(PHOTO[..., [0, 0, 0]])
    with pytest.raises(lz.ShapeError, match=r"sample 1: expected an image.*float64\[61, 97, 3\]"):
        pipeline([PHOTO, PHOTO / 255])
    with pytest.raises(lz.FileError, match=r"sample 1: cannot read the image \"missing\.jpg\""):
        pipeline([PHOTO, "missing.jpg"])


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..\\x", "C:\\x"])
def test_a_name_that_leaves_the_package_is_refused(name, classifier, tmp_path):
    with pytest.raises(lz.FileError, match=r"the zip's entry .* leaves the package"):
        lz.Pipeline(zipped(classifier, extra=[(name, "")]))
    shutil.copy(classifier / "end2end.onnx", tmp_path / "x")
    net = task("Net", ["a"], ["b"], name="model")
    for config, model in [
        (net, {"net": name}),
        (net, {"net": "deploy.json", "weights": name, "backend": "ncnn"}),
        (inference(name, "a", "b"), {}),
    ]:
        folder = layout.write_configs(tmp_path / "package", config, model)
        for source in (folder, zipped(folder)):
            with pytest.raises(lz.FileError, match="leaves the package"):
                lz.Pipeline(source)


def test_a_link_may_only_lead_within_the_package(classifier, tmp_path):
    shutil.copytree(classifier, tmp_path, dirs_exist_ok=True)
    model = tmp_path / "end2end.onnx"
    model.symlink_to(model.rename(tmp_path / "real.onnx"))
    assert len(lz.Pipeline(tmp_path)(PHOTO)) == 3
    model.unlink()
    model.symlink_to(classifier / "end2end.onnx")
    with pytest.raises(lz.FileError, match="a link that leaves the package"):
        lz.Pipeline(tmp_path)


def transform(*steps):
    return task("Transform", ["a"], ["b"], transforms=steps)


def nested(levels):
    return graph("a", "a", nested(levels - 1)) if levels else graph("a", "a")


@pytest.mark.parametrize(
    ("config", "model", "error"),
    [
        (task("Nett", ["a"], ["b"]), {}, r'no task "Nett"; the known ones are .*"Net", "ResizeBBox"'),
        (task("mmocr", ["a"], ["b"], component="DBHead"), {}, 'no task "DBHead"'),
        (
            task("Net", ["a"], ["b"], name="model"),
            {"backend": "trt"},
            r'no backend "trt"; .*"ncnn", "onnxruntime"',
        ),
        (task("Net", ["a"], ["b"], name="other"), {}, 'no model "other"; it has "model"'),
        (task("Net", ["a"], ["b"], name="model"), {"net": "gone.onnx"}, 'has no "gone.onnx"'),
        (
            task("Net", ["a"], ["b"], name="model", input_map={"a": "z"}),
            {},
            'names "z", but .* inputs are "x"',
        ),
        (
            task("Net", ["a"], ["b"], name="model", output_map={"a": "z"}),
            {},
            'names "z", but .* outputs are "y"',
        ),
        (task("Net", ["a", "c"], ["b"], name="model"), {}, "takes 1 input, not 2"),
        (transform({"type": "Blur"}), {}, 'no transform "Blur"; the known ones are "CenterCrop"'),
        (transform({"type": "Resize", "size": [0, 5]}), {}, 'Resize: "size": it must be from 1 to'),
        (transform({"type": "Resize", "size": "5"}), {}, '"size": expected an integer, but got text'),
        (transform({"type": "Normalize", "mean": [0]}), {}, 'the key "std" is missing'),
        (transform({"type": "Pad", "padding_mode": "edge"}), {}, 'the known ones are "constant"'),
        ({"type": "Loop", "input": "a", "output": "b"}, {}, '"Pipeline", "Task", "Inference", "Cond"'),
        (graph("a", "b"), {}, 'nothing before its use is named "b"; there are "a"'),
        (graph("+a", "a"), {}, r"needs an input with a \*"),
        (graph(["*a", "b"], "*a"), {}, r'"b" needs a \* or a \+'),
        (graph("*a", "a"), {}, r'the output "a" needs a \*'),
        (graph("a==b", "a"), {}, "is no wire"),
        (graph([], "a"), {}, '"input" is empty'),
        (nested(20), {}, "more than 16 levels"),
        (nested(40), {}, "limit of 64 levels"),
        (graph("a", "a", *[graph("a", "a")] * 2000), {}, "more than 1024 nodes"),
        (inference(".", "a", "b"), {}, "names nothing within the package"),
    ],
)
def test_a_wrong_config_is_named(config, model, error, tmp_path):
    layout.write_configs(small.net(tmp_path, DOUBLE), config, model)
    with pytest.raises(lz.Error, match=error):
        lz.Pipeline(tmp_path)


def test_files_that_are_no_package(tmp_path):
    with pytest.raises(lz.FileError, match=r'has no "pipeline\.json"'):
        lz.Pipeline(tmp_path)
    with pytest.raises(lz.FileError, match="neither a folder nor a zip"):
        lz.Pipeline(b"junk")
    for text, error in [
        ("{", "not valid JSON"),
        ("[" * 10**5 + "]" * 10**5, "limit of 64 levels"),
        (" " * 2**25, "the limit is"),
    ]:
        with pytest.raises(lz.FileError, match=error):
            lz.Pipeline(zipped(tmp_path, extra=[("pipeline.json", text)]))


def test_net_renames_groups_by_shape_and_keeps_the_order(tmp_path, rng):
    net = lz.Pipeline(small.net(tmp_path, DOUBLE, input_map={"in": "x"}, output_map={"out": "y"}))
    arrays = [
        rng.standard_normal(shape)
        for shape in [(1, 3), (1, 5), (1, 3), (2, 3), (3,), (2, 3), (1, 0), (1, 0), (0, 3), (0, 3)]
    ]
    results = net([{"in": array, "note": "passed over", "x": None} for array in arrays])
    for array, result in zip(arrays, results, strict=True):
        assert list(result) == ["out"]
        np.testing.assert_array_equal(result["out"], 2 * array.astype(np.float32), strict=True)
    assert net.statistics() == {"runs": 5, "samples": 10}
    assert net([]) == []
    assert net({"in": np.ones((1, 1))})["out"].tolist() == [[2]]
    with pytest.raises(lz.Error, match='sample 1: the key "in" is missing; there are "x"'):
        net([{"in": arrays[0]}, {"x": arrays[0]}])
    with pytest.raises(lz.ShapeError, match=r'sample 0: "in" is float64\[1, 1, 1\], but the model takes'):
        net([{"in": np.ones((1, 1, 1))}])


@pytest.mark.parametrize(
    ("text", "fields", "runs", "expected"),
    [
        (DOUBLE, {"is_batched": False}, 5, lambda x: 2 * x),
        ("g (float[2,3] x) => (float[2,3] y) { y = Add(x, x) }", {}, 3, lambda x: 2 * x),
        ("g (float[N,3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", {}, 5, np.sum),
        (
            "g (float[N,3] x) => (float[M,3] y) { y = Concat<axis=0>(x, x) }",
            {},
            6,
            lambda x: np.vstack([x, x]),
        ),
    ],
    ids=["not batched", "fixed batch", "no batch axis", "more rows"],
)
def test_net_joins_only_what_it_can_split(text, fields, runs, expected, tmp_path):
    net = lz.Pipeline(small.net(tmp_path, text, **fields))
    arrays = [np.full((1, 3), number, np.float32) for number in range(5)]
    for array, result in zip(arrays, net([{"x": array} for array in arrays]), strict=True):
        np.testing.assert_array_equal(result["y"], expected(array))
    assert net.statistics()["runs"] == runs


def test_a_detector_feeds_a_classifier(detector, classifier, tmp_path):
    images = [PHOTO, np.zeros((1, 1, 3), np.uint8), small.photo(80, 64, 1)]
    chain = lz.Pipeline(
        DETECT_THEN_CLASSIFY, packages={"detector": detector, "classifier": zipped(classifier)}
    )
    assert (chain.input_names, chain.output_names) == (["img"], ["dets", "labels"])
    results, namer = chain(images), lz.Pipeline(classifier)
    assert [bool(result["dets"]) for result in results] == [True, False, True]
    for image, result in zip(images, results, strict=True):
        for found, labels in zip(result["dets"], result["labels"], strict=True):
            left, top, right, bottom = found["bbox"]
            alone = namer(image[round(top) :, round(left) :][: round(bottom - top), : round(right - left)])
            assert [each["score"] for each in labels] == pytest.approx(
                [each["score"] for each in alone], abs=1e-5
            )
    assert chain(images[1]) == {"dets": [], "labels": []}

    shutil.copytree(detector, layout.write_configs(tmp_path, DETECT_THEN_CLASSIFY) / "detector")
    (tmp_path / "classifier").write_bytes(zipped(classifier))
    assert lz.Pipeline(tmp_path)(images) == lz.Pipeline(zipped(tmp_path, "top/"))(images) == results
    with pytest.raises(lz.Error, match=r'"classifier": it is not among the given packages \("detector"\)'):
        lz.Pipeline(DETECT_THEN_CLASSIFY, packages={"detector": detector})


def test_cond_runs_its_body_on_the_chosen_samples(register):
    seen = []
    register("Split", lambda number: (number % 2 == 1, number))
    register("Negate", lambda numbers: seen.append(numbers) or [-each for each in numbers], batched=True)
    cond = {
        "type": "Cond",
        "input": ["odd", "n"],
        "output": "r",
        "body": {"type": "Task", "module": "Negate"},
    }
    pipeline = lz.Pipeline(graph("x", "r", task("Split", ["x"], ["odd", "n"]), cond))
    assert pipeline([1, 2, 3]) == [-1, None, -3]
    assert pipeline([2, 4]) == [None, None]
    assert seen == [[1, 3]]


def test_wires_flatten_broadcast_and_nest(register):
    register("Add", lambda a, b: a + b)
    inner = graph(["*row", "+k"], "sums=*s", task("Add", ["row", "k"], ["s"]))
    pipeline = lz.Pipeline(graph(["row=*rows", "+k"], "*sums", inner))
    samples = [{"rows": [[1, 2], [], [3]], "k": 10}, {"rows": [], "k": 0}, {"rows": [[4]], "k": 20}]
    assert pipeline(samples) == [[[11, 12], [], [13]], [], [[24]]]
    with pytest.raises(lz.ShapeError, match='sample 0 has 2 items in "a" but 1 in "b"'):
        lz.Pipeline(task("Add", ["*a", "*b"], ["*c"]))({"a": [1, 2], "b": [1]})


def test_users_add_tasks_and_backends(tmp_path, register):
    class Scaled(lz.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return x * self.factor

    steps = task("Net", ["a"], ["b"], name="model"), task("Plus", ["b"], ["c"], params={"amount": 1})
    layout.write_configs(tmp_path, graph("a", "c", *steps), {"backend": "scaled", "net": "factor.txt"})
    (tmp_path / "factor.txt").write_text("3")
    register("Plus", None)
    lz.register_task("Plus", lambda config, package: lambda b: b["output"].sum() + config["params"]["amount"])
    lz.register_backend("scaled", lambda entry, package: Scaled(float(package.read(entry["net"]))))
    assert "Plus" in lz.task_names()
    assert "scaled" in lz.backend_names()
    pipeline = lz.Pipeline(tmp_path)
    lz.register_backend("scaled", None)
    assert "scaled" not in lz.backend_names()
    assert pipeline([{"input": np.float32([[1, 2]])}, {"input": np.float32([[3, 4]])}]) == [10, 22]


def test_a_users_task_that_misbehaves(register):
    register("Divide", lambda number: 1 / number)
    with pytest.raises(ZeroDivisionError):
        lz.Pipeline(task("Divide", ["a"], ["b"]))(0)
    with pytest.raises(lz.Error, match="gave 1 outputs, but its node names 2"):
        lz.Pipeline(task("Divide", ["a"], ["b", "c"]))(1)
    register("Net", lambda numbers: numbers[1:], batched=True)
    with pytest.raises(lz.Error, match="gave 1 results for 2 samples"):
        lz.Pipeline(task("Net", ["a"], ["b"]))([1, 2])
    lz.register_task("Net", None)
    assert "Net" in lz.task_names()


def test_ncnns_detection_output():
    pipeline = lz.Pipeline(task("mmdet", ["prepared", "outputs"], ["boxes"], component="ResizeBBox"))
    prepared = {
        "img_metas": {"ori_shape": [1, 100, 400, 3], "img_shape": [1, 50, 200, 3], "scale_factor": [0.5] * 4}
    }
    rows = np.float32([[[3, 0.5, 0.25, 0.5, 0.5, 1]]])
    found = pipeline(
        [{"prepared": prepared, "outputs": {"detection_output": each}} for each in (rows, rows[:, :0])]
    )
    assert found == [[{"label_id": 2, "score": 0.5, "bbox": [100, 50, 200, 99]}], []]


def look_up(pipeline, *indices):
    return [result["y"].item() for result in pipeline([{"x": np.array([index])} for index in indices])]


def test_concurrent_callers_share_a_run_and_a_bad_one_fails_alone(tmp_path):
    pipeline = lz.Pipeline(
        small.net(tmp_path, *LOOKUP), batching=lz.DynamicBatching(max_batch=4, max_wait=60)
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda index: look_up(pipeline, index), range(4))) == [[0], [1], [2], [3]]
        assert pipeline.statistics() == {"runs": 1, "samples": 4}
        calls = [pool.submit(look_up, pipeline, index) for index in (5, 6, 1000, 8)]
        assert isinstance(calls.pop(2).exception(), lz.IndexError)
        assert [call.result() for call in calls] == [[5], [6], [8]]


def test_the_largest_batch_and_the_longest_wait_hold(tmp_path):
    pipeline = lz.Pipeline(
        small.net(tmp_path, *LOOKUP), batching=lz.DynamicBatching(max_batch=4, max_wait=0.001)
    )
    assert look_up(pipeline, 7) == [7]
    assert look_up(pipeline, *range(10)) == list(range(10))
    assert pipeline.statistics() == {"runs": 4, "samples": 11}
    for limits in ({"max_batch": 0}, {"max_queue": 0}, {"max_wait": -1}, {"max_wait": float("nan")}):
        with pytest.raises(lz.Error, match="must be"):
            lz.Pipeline(tmp_path, batching=lz.DynamicBatching(**limits))


def test_a_full_queue_turns_calls_away(tmp_path):
    started, finish = threading.Event(), threading.Event()

    class Held(lz.nn.Module):
        def forward(self, x):
            started.set()
            assert finish.wait(60)
            return x

    layout.write_configs(tmp_path, task("Net", ["a"], ["b"], name="model"), {"backend": "held"})
    lz.register_backend("held", lambda entry, package: Held())
    pipeline = lz.Pipeline(tmp_path, batching=lz.DynamicBatching(max_wait=0, max_queue=2))
    lz.register_backend("held", None)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(pipeline, {"input": np.ones(1)})]
        assert started.wait(60)
        calls += [pool.submit(pipeline, {"input": np.ones(1)}) for _ in range(3)]
        for call in calls:
            call.add_done_callback(lambda _: finish.set())
        assert sorted(type(call.exception()).__name__ for call in calls) == ["NoneType"] * 3 + ["QueueFull"]
    assert issubclass(lz.QueueFull, lz.Error)


@pytest.mark.filterwarnings("ignore:::torch.*")
@pytest.mark.parametrize(
    "batching", [None, lz.DynamicBatching(max_batch=6, max_wait=0.0005)], ids=["alone", "batched"]
)
def test_a_chain_of_an_ncnn_an_onnx_and_a_pytorch_model_serves_four_threads(batching, tmp_path):
    import torch

    first, second, last = small.weights(4, 3, 1, 1), small.weights(5, 4, 1, 1), torch.nn.Conv2d(5, 2, 1)
    layers = "Input input 0 1 input\nConvolution conv 1 1 input output 0=4 1=1 6=12 9=1\n"
    (tmp_path / "a.param").write_text(f"7767517\n2 2\n{layers}")
    (tmp_path / "weights.bin").write_bytes(bytes(4) + first.tobytes())
    small.save_graph(
        tmp_path / "b.onnx",
        "g (float[N,4,H,W] x) => (float[N,5,H,W] y) { a = Conv(x, w) y = Tanh(a) }",
        w=second,
    )
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    torch.export.save(
        torch.export.export(last, (torch.ones(2, 5, 3, 4),), dynamic_shapes=[free]), tmp_path / "c.pt2"
    )
    steps = [
        task("Net", ["sample"], ["a"], name="a"),
        task("Net", ["a"], ["b"], name="b", input_map={"output": "x"}, output_map={"input": "y"}),
        task("Net", ["b"], ["c"], name="c"),
    ]
    models = [
        {"name": "a", "net": "a.param", "weights": "weights.bin", "backend": "ncnn"},
        {"name": "b", "net": "b.onnx"},
        {"name": "c", "net": "c.pt2", "backend": "pytorch"},
    ]
    chain = lz.Pipeline(
        zipped(layout.write_configs(tmp_path, graph("sample", "c", *steps), *models)), batching=batching
    )

    def expected(x):
        convolve = torch.nn.functional.conv2d
        return last(
            convolve(convolve(torch.tensor(x), torch.tensor(first)).relu(), torch.tensor(second)).tanh()
        ).detach()

    def serve(seed):
        rng, pairs = np.random.default_rng(seed), []
        for count in [0, 1, 2, 7, 0, 3] * 3:
            arrays = [
                rng.standard_normal((rng.integers(1, 3), 3, 4, rng.integers(4, 6)), np.float32)
                for _ in range(count)
            ]
            pairs += zip(arrays, chain([{"input": array} for array in arrays]), strict=True)
        return pairs

    with ThreadPoolExecutor(4) as pool:
        pairs = [pair for served in pool.map(serve, range(4)) for pair in served]
    assert len(pairs) == 4 * 39
    for array, result in pairs:
        np.testing.assert_allclose(*result.values(), expected(array), atol=1e-5)


@pytest.mark.parametrize(("backend", "net"), [("lazulite", "model.lz"), ("mnn", "model.mnn")])
def test_a_package_may_hold_our_own_format_or_mnns(backend, net, classifier, tmp_path):
    shutil.copytree(classifier, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.onnx"))
    if backend == "mnn":
        to_mnn(classifier / "end2end.onnx", tmp_path / net)
    else:
        lz.save(lz.load(classifier / "end2end.onnx"), tmp_path / net)
    entry = {"name": "model", "net": net, "backend": backend}
    (tmp_path / "deploy.json").write_text(json.dumps({"models": [entry]}))
    images = [PHOTO, small.photo(40, 50, 1)]
    expected = lz.Pipeline(classifier)(images)
    for source in (tmp_path, zipped(tmp_path)):
        pipeline = lz.Pipeline(source)
        assert pipeline(images) == [[pytest.approx(each, abs=1e-5) for each in one] for one in expected]
        assert pipeline.statistics() == {"runs": 1, "samples": 2}


def run(*words, status=0):
    command = [Path(os.environ["LAZULITE_BUILD"], "bin/lazulite"), "run", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def test_the_command_prints_saves_and_draws(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("photo.png")
    labels = lz.Pipeline(classifier)(PHOTO)
    assert [line.split()[0] for line in run(classifier, "photo.png", "--top", "2").splitlines()] == [
        "photo.png",
        *(each["label"] for each in labels[:2]),
    ]

    Path("masks.zip").write_bytes(zipped(small.detector(tmp_path / "masks", masks="box", rcnn={})))
    (report,) = json.loads(run("masks.zip", "photo.png", "--draw", "boxes.png", "--output", "out", "--json"))[
        "results"
    ]
    found = lz.Pipeline("masks.zip")(PHOTO)
    assert [each["bbox"] for each in report["result"]] == [each["bbox"] for each in found]
    np.testing.assert_array_equal(np.load(report["result"][0]["mask"]["file"]), found[0]["mask"])
    np.testing.assert_array_equal(Image.open("boxes.png"), lz.draw_result(PHOTO, found))

    run(small.segmenter(tmp_path / "segmenter"), "photo.png", "photo.png", "--draw", "drawn")
    changed = (np.asarray(Image.open("drawn/photo_1.png")) != PHOTO).any(2)
    np.testing.assert_array_equal(changed, lz.Pipeline("segmenter")(PHOTO)["mask"] != 0)
    assert "would replace the image" in run("segmenter", "photo.png", "--draw", ".", status=1)
    assert "is for a package" in run("segmenter/end2end.onnx", "photo.png", "--draw", "x.png", status=1)


def test_a_box_and_its_mask_are_drawn_in_place():
    found = {"label_id": 0, "bbox": [1, 1, 5, 4], "mask": np.uint8([[255, 0]]), "mask_origin": [2, 3]}
    expected = np.zeros((6, 8, 3), np.uint8)
    expected[1:5, 1:6, 0] = 255
    expected[2:4, 2:5, 0] = [[0, 0, 0], [127, 0, 0]]
    np.testing.assert_array_equal(lz.draw_result(np.zeros((6, 8), np.uint8), {"dets": [found]}), expected)


def test_mmdeploys_own_onnx_ops(tmp_path, rng):
    import torch
    import torchvision

    text = """g (float[N,4,6,7] x, float[N,36,3,7] shifts, float[N,18,3,7] mask, float[N,2,3,2] grid)
        => (float[N,2,3,7] deformed, float[N,4,2,3] sampled) {
        deformed = mmdeploy.MMCVModulatedDeformConv2d<stride=[2,1], padding=[1,2], dilation=[1,2], groups=1,
            deform_groups=2>(x, shifts, mask, w, b)
        sampled = mmdeploy.grid_sampler<interpolation_mode=1, padding_mode=1, align_corners=1>(x, grid) }"""
    constants = {"w": small.weights(2, 4, 3, 3), "b": small.weights(2)}
    shapes = {"x": (4, 6, 7), "shifts": (36, 3, 7), "mask": (18, 3, 7), "grid": (2, 3, 2)}
    sample = {name: rng.standard_normal((1, *shape), np.float32) for name, shape in shapes.items()}
    result = lz.Pipeline(small.net(tmp_path, text, constants))(sample)
    x, shifts, mask, grid, w, b = map(torch.tensor, (sample | constants).values())
    deformed = torchvision.ops.deform_conv2d(x, shifts, w, b, (2, 1), (1, 2), (1, 2), mask)
    np.testing.assert_allclose(result["deformed"], deformed, atol=1e-4)
    np.testing.assert_allclose(
        result["sampled"], torch.nn.functional.grid_sample(x, grid, "nearest", "border", True)
    )


def test_the_manuals_cpp_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("pipelines.md", "python")[0], names := {})
    Image.fromarray(names["sky"]).save("sky.png")
    assert output_of_cpp_examples("pipelines.md").split() == ["blue", "blue", "2"]


@pytest.mark.parametrize("floor", ["", ", floor"])
def test_suppression_in_many_classes_agrees_with_onnx_runtime_also_once_saved(floor, tmp_path, rng):
    import onnxruntime

    text = f"""g (float[B,N,4] boxes, float[B,C,N] scores) => (int64[K,3] rows) {{
        rows = NonMaxSuppression(boxes, scores, most, overlap{floor}) }}"""
    small.save_graph(
        tmp_path / "a.onnx", text, most=small.ints(5), overlap=np.float32([0.2]), floor=np.float32([0.8])
    )
    model = lz.load(tmp_path / "a.onnx")
    lz.save(model, tmp_path / "b.onnx")
    lz.save(model, tmp_path / "b.lz")
    corners = rng.random((2, 30, 2), np.float32)
    inputs = {
        "boxes": np.concatenate([corners, corners + 0.4], 2),
        "scores": rng.random((2, 7, 30), np.float32),
    }
    for name in ("a.onnx", "b.onnx"):
        (expected,) = onnxruntime.InferenceSession(tmp_path / name).run(None, inputs)
        np.testing.assert_array_equal(lz.load(tmp_path / "b.lz")(inputs).numpy(), expected)
    assert model(np.zeros((2, 0, 4), np.float32), np.zeros((2, 7, 0), np.float32)).shape == (0, 3)
