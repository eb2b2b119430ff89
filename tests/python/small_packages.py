"""Small ONNX models in packages, for the tests of pipelines."""

import numpy as np
import onnx

import mmdeploy_layout as layout


def save_graph(path, text, **weights):
    """`text` is a graph in ONNX's own syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13, "mmdeploy" : 1]>\n{text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    onnx.save(model, path)


def weights(*shape, scale=1.0):
    return (np.random.default_rng(sum(shape)).standard_normal(shape) * scale).astype(np.float32)


def photo(height, width, seed=0):
    """Patches of colour with noise on them, in RGB."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(0, 256, (height // 12 + 1, width // 12 + 1, 3)).repeat(12, 0).repeat(12, 1)
    return (
        (patches[:height, :width] + rng.integers(-30, 30, (height, width, 3))).clip(0, 255).astype(np.uint8)
    )


def ints(*values):
    return np.array(values, np.int64)


def classifier(folder, **params):
    layout.write_image_package(
        folder, layout.classifier_steps(36, 32), "mmcls.LinearClsHead", {"topk": 3} | params
    )
    graph = """g (float[N,3,32,32] input) => (float[N,10] output) {
        a = Conv<strides=[4,4]>(input, w)  b = Relu(a)  c = Flatten(b)
        d = MatMul(c, v)  output = Softmax(d) }"""
    save_graph(
        folder / "end2end.onnx", graph, w=weights(4, 3, 4, 4, scale=0.2), v=weights(256, 10, scale=0.1)
    )
    return folder


def detector(folder, steps=None, masks=None, **params):
    """Each cell of 16 x 16 pixels proposes a box for three classes. `masks` are "box" or "input"."""
    head = "mmdet.ResizeInstanceMask" if masks else "mmdet.ResizeBBox"
    params = {"score_thr": 0.6, "min_bbox_size": 2, "nms": {"type": "nms", "iou_threshold": 0.3}} | params
    layout.write_image_package(folder, steps or layout.detector_steps(96, 64), head, params, is_batched=False)
    mask_ops = {
        None: "",
        "box": "m0 = MatMul(kept, to_mask)  m1 = Reshape(m0, mask_shape)  masks = Sin(m1)",
        "input": """m0 = Conv<pads=[2,2,2,2]>(input, blur)  m1 = Reshape(best, per_box)  m2 = Mul(m0, m1)
                    masks = Sigmoid(m2)""",
    }[masks]
    outputs = "float[1,K,5] dets, int64[1,K] labels" + (", float[1,K,A,B] masks" if masks else "")
    graph = f"""g (float[1,3,H,W] input) => ({outputs}) {{
        a = Conv<strides=[16,16]>(input, w)  b = Reshape(a, cells)  c = Sigmoid(b)
        corner, extent, scores = Split<axis=1>(c, parts)
        start = Mul(corner, reach)  size = Mul(extent, reach)  end = Add(start, size)
        sides = Concat<axis=1>(start, end)  boxes = Transpose<perm=[0,2,1]>(sides)
        chosen = NonMaxSuppression(boxes, scores, most, overlap)
        classes = Gather<axis=1>(chosen, one)  labels = Transpose(classes)
        rows = Gather<axis=1>(chosen, two)  row = Squeeze(rows, one)  kept = Gather<axis=1>(boxes, row)
        picked = GatherND(scores, chosen)  best = Unsqueeze(picked, ends)  dets = Concat<axis=2>(kept, best)
        {mask_ops} }}"""
    constants = {
        "w": weights(7, 3, 16, 16, scale=0.04),
        "cells": ints(1, 7, -1),
        "parts": ints(2, 2, 3),
        "reach": np.float32([50]),
        "most": ints(4),
        "overlap": np.float32([0.3]),
        "one": ints(1),
        "two": ints(2),
        "ends": ints(0, 2),
    }
    if masks == "box":
        constants |= {"to_mask": weights(4, 49, scale=0.03), "mask_shape": ints(1, -1, 7, 7)}
    if masks == "input":
        constants |= {"blur": weights(1, 3, 5, 5), "per_box": ints(1, -1, 1, 1)}
    save_graph(folder / "end2end.onnx", graph, **constants)
    return folder


def segmenter(folder, with_argmax=True):
    params = {"type": "FCNHead", "num_classes": 5, "with_argmax": with_argmax}
    layout.write_image_package(folder, layout.segmenter_steps(48, 32), "mmseg.ResizeMask", params)
    output, last = ("int64[N,1,H,W]", "ArgMax<axis=1>") if with_argmax else ("float[N,5,H,W]", "Sigmoid")
    graph = f"""g (float[N,3,H,W] input) => ({output} output) {{
        a = Conv<pads=[1,1,1,1]>(input, w)  output = {last}(a) }}"""
    save_graph(folder / "end2end.onnx", graph, w=weights(5, 3, 3, 3))
    return folder


def net(folder, graph, constants=None, **fields):
    """A package whose whole pipeline is one Net task."""
    layout.write_configs(folder, layout.task("Net", ["sample"], ["result"], name="model", **fields))
    save_graph(folder / "end2end.onnx", graph, **(constants or {}))
    return folder
