"""Fine-tunes from a folder of photos: by the command, and by a C++ program that is killed again and again."""

import json
import os
import random
import re
import runpy
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import lazulite as lz

BIN = Path(os.environ["LAZULITE_BUILD"], "bin")
COLOURS = {"blue sky": (40, 90, 220), "grün": (40, 200, 60), "red": (220, 40, 40)}
pytestmark = pytest.mark.filterwarnings("ignore:::torch.*", "ignore:.*legacy TorchScript")


def export(path, **options):
    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
    ]
    model = nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(32, 7), nn.Softmax(1)
    )
    torch.onnx.export(
        model.eval(), (torch.zeros(1, 3, 24, 24),), path, input_names=["x"], dynamo=False, **options
    )
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir()
        for number in range(50):
            pixels = rng.normal(colour, 30, (*rng.integers(20, 28, 2), 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.{'jpg' if number % 2 else 'PNG'}")
    (folder / "red" / "notes.txt").write_text("not a photo")
    return folder


def lazulite(*words, status=0):
    result = subprocess.run([BIN / "lazulite", *words], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def weights_in(path):
    return {name: value.numpy().tobytes() for name, value in lz.load(path).state_dict().items()}


@pytest.mark.parametrize("name", ["tuned.zip", "tuned/"])
def test_the_result_can_be_a_package(name, model, photos, tmp_path):
    import mmdeploy_runtime

    lazulite(
        "finetune", model, "--data", photos, "--output", f"{tmp_path}/{name}", "--epochs", "10", "--quiet"
    )
    assert os.listdir(tmp_path) == [name.rstrip("/")]
    ours, theirs = lz.Pipeline(tmp_path / name), mmdeploy_runtime.Classifier(str(tmp_path / name), "cpu")
    (tmp_path / "tuned.onnx").write_bytes(lz.Package(tmp_path / name).read("end2end.onnx"))
    for label in COLOURS:
        photo = photos / label / "0.PNG"
        best = ours(photo)[0]
        plain = json.loads(lazulite("run", tmp_path / "tuned.onnx", photo, "--json").stdout)["predictions"][
            0
        ]["labels"][0]
        assert (best["label"], best["score"]) == (label, pytest.approx(plain["probability"], abs=0.01))
        assert theirs(np.asarray(Image.open(photo))[..., ::-1].copy())[0] == (
            best["label_id"],
            pytest.approx(best["score"], abs=0.02),
        )


def test_one_command_gives_a_model_that_labels_photos(model, photos, tmp_path):
    tuned = tmp_path / "tuned.onnx"
    result = lazulite("finetune", model, "--data", photos, "--output", tuned)
    assert "skipped 1 other file" in result.stderr and "features once" in result.stderr
    assert [line.split(maxsplit=4) for line in result.stdout.splitlines()[1:5]] == [
        *(["100.0%", "10", "10", "40", name] for name in COLOURS),
        ["100.0%", "30", "30", "120", "all"],
    ]
    assert list(tmp_path.iterdir()) == [tuned]
    photo = photos / "grün" / "1.jpg"
    assert "grün" in lazulite("run", tuned, photo, "--top", "1").stdout
    classifier = lz.ImageClassifier(lz.load(tuned))
    (scores,) = onnxruntime.InferenceSession(tuned).run(None, {"x": classifier.prepare(photo).numpy()})
    assert classifier.classify(photo) == [
        ("grün", pytest.approx(np.exp(scores).max() / np.exp(scores).sum()))
    ]


def test_unfrozen_layers_change_and_the_others_do_not(model, photos, tmp_path):
    files = {"log": tmp_path / "log.csv", "curves": tmp_path / "curves.svg"}
    options = {"unfreeze": ["3.*"], "augment": True, "epochs": 2, "mean": [0.5], "std": [0.25], **files}
    result = lz.finetune(model, tmp_path / "tuned.lz", data=photos, **options)
    assert (result.total.right, result.skipped_files) == (30, 1)
    tuned, before = lz.load(tmp_path / "tuned.lz"), weights_in(model)
    changed = {name for name, value in weights_in(tmp_path / "tuned.lz").items() if value != before[name]}
    assert changed == {*dict(lz.find_parameters(tuned, "3.*")), *lz.find_head(tuned).parameters}
    assert len(files["log"].read_text().splitlines()) == 3 and files["curves"].exists()
    Image.new("L", (9, 9), 255).save(tmp_path / "white.png")
    assert (lz.ImageClassifier(tuned).prepare(tmp_path / "white.png").numpy() == 2).all()


def test_a_head_behind_a_relu_learns(photos, tmp_path):
    nn = lz.nn
    layers = nn.Conv2d(3, 8, 3, 3), nn.ReLU(), nn.Conv2d(8, 7, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    lz.save(nn.Sequential(*layers, nn.Flatten()), tmp_path / "model.lz", inputs=[lz.input((-1, 3, 12, 12))])
    assert lz.finetune(tmp_path / "model.lz", tmp_path / "tuned.lz", data=photos, epochs=5).total.right == 30


def test_unfreezing_that_does_harm_is_undone(model, photos, tmp_path):
    lz.finetune(model, tmp_path / "head.lz", data=photos)
    result = lz.finetune(model, tmp_path / "all.lz", data=photos, unfreeze=["*"], epochs=1, lr=1e4)
    assert result.total.right == 30
    assert weights_in(tmp_path / "all.lz") == weights_in(tmp_path / "head.lz")


def test_split_folders_a_label_file_and_a_size_left_open(photos, tmp_path):
    model = export(tmp_path / "open.onnx", dynamic_axes={"x": {0: "n", 2: "height", 3: "width"}})
    data, tuned = tmp_path / "data", tmp_path / "tuned.onnx"
    shutil.copytree(photos, data / "Train")
    shutil.copytree(photos / "red", data / "val" / "red")
    result = lazulite("finetune", model, "-d", data, "-o", tuned, "--json", "--epochs", "10")
    report = json.loads(result.stdout)
    assert "at 96 x 96 pixels" in result.stderr
    assert (report["training_images"], report["classes"]["red"]["right"]) == (150, 50)
    assert report["classes"]["grün"]["accuracy"] is None
    rows = [f"{path.relative_to(data)};{path.parent.name}" for path in data.glob("Train/*/?.jpg")]
    (data / "labels.csv").write_text("\r\n".join(["\ufeffphoto;kind", *rows]))
    words = ["--size", "16", "--validation-share", "0.4", "--epochs", "20", "--json", "-q"]
    result = lazulite("finetune", model, "-d", data / "labels.csv", "-o", tuned, *words)
    assert (json.loads(result.stdout)["right"], result.stderr) == (6, "")


def wait_for_a_write(path, process):
    def stamp():
        return path.exists() and path.stat().st_mtime_ns

    before = stamp()
    while stamp() == before and process.poll() is None:
        time.sleep(0.001)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_command_goes_on_by_itself(stop, model, photos, tmp_path):
    words = ["finetune", model, "-d", photos, "--unfreeze", "*", "--epochs", "12", "--json", "-o"]
    lazulite(*words, tmp_path / "unbroken.onnx")
    words += [tmp_path / "tuned.onnx", "--checkpoint-seconds", "0.01"]
    with subprocess.Popen([BIN / "lazulite", *words, "-q"], stderr=subprocess.PIPE, text=True) as process:
        wait_for_a_write(tmp_path / "tuned.onnx.unfrozen.checkpoint", process)
        process.send_signal(stop)
        assert ("again to go on" in process.communicate()[1]) == (stop == signal.SIGINT)
    assert re.search(
        "another run.*seed|set of images.*--restart", lazulite(*words, "--seed", "1", status=1).stderr
    )
    assert json.loads(lazulite(*words).stdout)["resumed"]
    assert weights_in(tmp_path / "tuned.onnx") == weights_in(tmp_path / "unbroken.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tuned.onnx", "unbroken.onnx"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "tuned.pt"}, r"must end in \.onnx or \.lz"),
        ({"output": "missing/tuned.lz"}, "cannot write to the folder"),
        ({"data": "missing"}, "missing.*No such file"),
        ({"image_size": 32}, r"the model takes .*24, 24\]"),
        ({"mean": [0, 0]}, "3 channels, but there are 2 means"),
        ({"unfreeze": ["layer9.*"]}, "no parameter"),
        ({"validation_share": 1}, "below 1"),
        ({"unfreeze": ["*"], "memory_budget": 1}, "MB"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(options, cause, model, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lz.Error, match=cause):
        lz.finetune(model, **{"output": "tuned.lz", "data": photos} | options)
    assert list(tmp_path.iterdir()) == []


def test_a_program_killed_50_times_ends_with_the_weights_of_an_unbroken_run(photos, tmp_path):
    keep_norms = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    command = [BIN / "retrain_while_serving", export(tmp_path / "model.onnx", **keep_norms), photos]
    start = time.perf_counter()
    served = subprocess.run(
        [*command, tmp_path / "unbroken.onnx"], capture_output=True, text=True, check=True
    )
    seconds = time.perf_counter() - start
    assert len(re.findall("version .* says", served.stdout)) > 1
    expected, tuned = weights_in(tmp_path / "unbroken.onnx"), tmp_path / "box" / "tuned.onnx"
    checkpoint = tuned.with_suffix(".onnx.checkpoint")
    tuned.parent.mkdir()

    moments, kills, resumed_after = random.Random(0), 0, set()
    while kills < 50 or checkpoint.exists():
        with subprocess.Popen(
            [*command, tuned], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            if kills < 50:
                # Half of the kills count from a checkpoint, so that a slow machine gets on too.
                if moments.random() < 0.5:
                    wait_for_a_write(checkpoint, process)
                time.sleep(moments.uniform(0, seconds / 8))
                process.kill()
            messages = process.communicate()[1]
        resumed_after.update(re.findall(r"after step (\d+)", messages))
        assert process.returncode in (0, -signal.SIGKILL), messages
        if process.returncode == 0:
            assert weights_in(tuned) == expected
            assert set(tuned.parent.iterdir()) == {checkpoint, tuned}
            checkpoint.unlink()
        else:
            kills += 1
    assert len(resumed_after) >= 5
    assert lz.ImageClassifier(lz.load(tuned)).classify(photos / "red" / "1.jpg")[0][0] == "red"


@pytest.mark.models
def test_resnet18_learns_fashion_mnist_as_well_as_in_pytorch(tmp_path):
    ours, theirs = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/finetune.py"))["compare"](
        tmp_path
    )
    assert ours.percent > 80 and ours.percent >= theirs.percent - 1
