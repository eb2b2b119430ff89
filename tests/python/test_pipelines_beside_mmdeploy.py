"""The same packages and images give the same results here and in mmdeploy's own runtime."""

import json

import mmdeploy_runtime
import numpy as np
import pytest
import small_packages as small

import lazulite as lz
import mmdeploy_layout as layout
from mmdeploy_layout import BUNDLE, COLLECT, LOAD, NORMALIZE, TO_TENSOR
from mmdeploy_results import detect, restrided

PHOTOS = [
    small.photo(*size, seed) for seed, size in enumerate([(61, 97), (120, 75), (64, 96), (23, 18), (48, 72)])
]
# One step of an 8-bit pixel, after NORMALIZE.
LEVEL = 1 / 57


def bgr(image):
    return np.ascontiguousarray(image[..., ::-1])


def resize(size, **fields):
    return {"type": "Resize", "size": size, **fields}


def pad(**fields):
    return {"type": "Pad", **fields}


def letter(**fields):
    return {"type": "LetterResize", "scale": [64, 96], "pad_val": {"img": 114}, **fields}


FIT = resize([40, 30], keep_ratio=True)
# Steps between loading and collecting, and the levels by which a pixel may differ.
STEPS = {
    "stretch": ([resize([36, 24]), NORMALIZE, TO_TENSOR], 0),
    "one number": ([resize(50), NORMALIZE, TO_TENSOR], 0),
    "shorter side": ([resize([25, -1]), NORMALIZE, TO_TENSOR], 0),
    "classifier": (layout.classifier_steps(36, 31)[1:-1], 0),
    "oblong crop": ([{"type": "CenterCrop", "crop_size": [20, 31]}, NORMALIZE, TO_TENSOR], 0),
    "crop, then resize": ([{"type": "CenterCrop", "crop_size": 21}, resize(30), NORMALIZE, TO_TENSOR], 0),
    "detector": (layout.detector_steps(80, 50)[1:-1], 0),
    "square": (
        [FIT, pad(pad_to_square=True, pad_val={"img": [114.0] * 3}), NORMALIZE, pad(size_divisor=32), BUNDLE],
        0,
    ),
    "pad to a size": ([FIT, pad(size=[48, 44], pad_val=7), BUNDLE], 0),
    "pad either way": (
        [FIT, NORMALIZE, pad(size=[48, 32], orientation_agnostic=True, pad_val=1.5), BUNDLE],
        0,
    ),
    "pad by bits": ([FIT, pad(logical_or_val=31, add_pix_val=1), NORMALIZE, BUNDLE], 0),
    "letterbox": ([letter(), NORMALIZE, BUNDLE], 0),
    "least letterbox": ([letter(use_mini_pad=True), NORMALIZE, BUNDLE], 0),
    "stretched letterbox": ([letter(stretch_only=True), NORMALIZE, BUNDLE], 0),
    "fit, then letterbox": ([FIT, letter(allow_scale_up=False), NORMALIZE, BUNDLE], 0),
    "BGR, channels last": ([resize(20), NORMALIZE | {"to_rgb": False}], 0),
    "normalise first": ([NORMALIZE, resize([36, 24]), TO_TENSOR], 0.01),
    "floats": ([LOAD | {"to_float32": True}, FIT, pad(size_divisor=16), NORMALIZE, TO_TENSOR], 0.01),
    "grey": (
        [
            LOAD | {"color_type": "grayscale"},
            resize(20),
            NORMALIZE | {"mean": [9], "std": [58], "to_rgb": False},
        ],
        1,
    ),
    "nearest": ([resize([36, 24], interpolation="nearest"), NORMALIZE, TO_TENSOR], 0),
    **{
        name: ([resize([36, 24], interpolation=name), NORMALIZE, TO_TENSOR], 1)
        for name in ("bicubic", "area", "lanczos")
    },
}


@pytest.mark.parametrize(("steps", "levels"), STEPS.values(), ids=STEPS)
def test_a_model_sees_the_same_pixels(steps, levels, tmp_path):
    steps = [*([] if steps[0]["type"] == LOAD["type"] else [LOAD]), *steps, COLLECT]
    layout.write_image_package(tmp_path, steps, "mmcls.MultiLabelLinearClsHead", {})
    small.save_graph(
        tmp_path / "end2end.onnx",
        "g (float[N,A,B,C] input) => (float[N,D] output) { output = Flatten(input) }",
    )
    theirs = mmdeploy_runtime.Classifier(str(tmp_path), "cpu")
    ours, ours_from_bgr = lz.Pipeline(tmp_path), lz.Pipeline(tmp_path, channel_order="bgr")
    for image in PHOTOS[:2] + PHOTOS[3:]:
        expected, labels = [score for _, score in theirs(bgr(image))], ours(image)
        np.testing.assert_allclose([each["score"] for each in labels], expected, atol=levels * LEVEL + 1e-5)
    assert ours_from_bgr(bgr(image)) == labels


@pytest.mark.parametrize("params", [{}, {"softmax": True, "topk": 50}])
def test_classification(params, tmp_path):
    theirs = mmdeploy_runtime.Classifier(str(small.classifier(tmp_path, **params)), "cpu")
    for image, labels in zip(PHOTOS, lz.Pipeline(tmp_path)(PHOTOS), strict=True):
        np.testing.assert_allclose(
            [(each["label_id"], each["score"]) for each in labels], theirs(bgr(image)), atol=1e-5
        )


def compare_detections(folder):
    """Returns each pair of masks."""
    theirs = detect(folder, [bgr(image) for image in PHOTOS])
    pairs = []
    for found, expected in zip(lz.Pipeline(folder)(PHOTOS), theirs, strict=True):
        for key in ("label_id", "score", "bbox"):
            np.testing.assert_allclose(
                [each[key] for each in found], [each[key] for each in expected], atol=1e-3
            )
        pairs += [(a.get("mask"), b.get("mask")) for a, b in zip(found, expected, strict=True)]
    assert len(pairs) > 10
    return pairs


@pytest.mark.parametrize(
    "steps", [None, layout.detector_steps(80, 80, False), [LOAD, letter(), NORMALIZE, BUNDLE, COLLECT]]
)
def test_detection(steps, tmp_path):
    compare_detections(small.detector(tmp_path, steps))


@pytest.mark.parametrize(
    ("masks", "params"),
    [
        ("box", {"rcnn": {"max_per_img": 100}, "is_resize_mask": True}),
        ("input", {"score_thr": 0, "min_bbox_size": -999}),
    ],
)
def test_instance_masks(masks, params, tmp_path):
    path = small.detector(tmp_path, masks=masks, mask_thr_binary=0.5, **params) / "pipeline.json"
    # mmdeploy's ResizeInstanceMask reads the boxes without waiting for their copy. So a ResizeBBox, which
    # waits, goes first.
    config = json.loads(path.read_text())
    tasks = config["pipeline"]["tasks"]
    last = tasks.pop()
    tasks.append(last | {"component": "ResizeBBox", "output": ["boxes"]})
    tasks.append(
        {"type": "Pipeline", "input": [*last["input"], "boxes"], "output": last["output"], "tasks": [last]}
    )
    path.write_text(json.dumps(config))
    pairs = compare_detections(tmp_path)
    assert all(ours.shape == theirs.shape for ours, theirs in pairs)
    ours, theirs = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    assert 0.05 < (ours > 0).mean() < 0.95
    # OpenCV warps on a grid of 1/32 of a pixel.
    assert (ours != theirs).mean() < 0.01


def test_a_detector_that_finds_nothing(tmp_path):
    assert lz.Pipeline(small.detector(tmp_path, score_thr=1))(PHOTOS[:2]) == [[], []]


@pytest.mark.parametrize("key", ["mask", "scores"])
def test_segmentation(key, tmp_path):
    theirs = mmdeploy_runtime.Segmentor(str(small.segmenter(tmp_path, with_argmax=key == "mask")), "cpu")
    for image, result in zip(PHOTOS, lz.Pipeline(tmp_path)(PHOTOS), strict=True):
        np.testing.assert_allclose(result[key], restrided(theirs(bgr(image))), atol=1e-4, strict=True)
