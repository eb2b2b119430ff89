"""Exports real architectures with random weights as packages, in graphs like those of mmdeploy."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

import mmdeploy_layout as layout
from pipelines_side import photos

SCORE_THRESHOLD, CANDIDATES, KEPT = 0.05, 1000, 100


def calibrated(model: nn.Module, height: int, width: int) -> torch.Tensor:
    """Gives batch norms the statistics of the photos, so that values keep a usual size. Returns a batch."""
    batch = torch.stack([torch.tensor(photo).permute(2, 0, 1) for photo in photos()])
    batch = nn.functional.interpolate((batch - 115.0) / 58, (height, width))
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    model(batch)
    model.eval()
    return batch[:1]


def export(
    model: nn.Module, example: torch.Tensor, folder: Path, outputs: list[str], free: Any = None
) -> None:
    names = {"input_names": ["input"], "output_names": outputs, "dynamic_axes": free}
    torch.onnx.export(model, (example,), folder / "end2end.onnx", opset_version=13, dynamo=False, **names)


def classifier(folder: Path, network: nn.Module) -> None:
    model = nn.Sequential(network, nn.Softmax(1))
    layout.write_image_package(
        folder, layout.classifier_steps(256, 224), "mmcls.LinearClsHead", {"topk": 5}, is_batched=False
    )
    export(model, calibrated(model, 224, 224), folder, ["output"])


class Suppression(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """The exporter needs only the rank."""
        return torch.zeros(2 * KEPT, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([each])) for each in (200, 0.5, SCORE_THRESHOLD))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class Detections(nn.Module):
    """Decodes the best anchors, suppresses overlaps in each class, and keeps the best of the rest."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head, self.anchor_generator = (
            network.backbone,
            network.head,
            network.anchor_generator,
        )
        self.anchors: Any = None

    def forward(self, x: torch.Tensor) -> Any:
        features = list(self.backbone(x).values())
        predicted = self.head(features)
        logits = predicted["cls_logits"]
        if self.anchors is None:
            self.anchors = self.anchor_generator(ImageList(x, [x.shape[2:]] * len(x)), features)[0]
            # As in a trained model, only a few hundred scores pass the threshold.
            self.gain = 1 / float(logits.std())
            passing = logits.flatten().topk(300 * len(x)).values[-1]
            self.shift = float(torch.tensor(SCORE_THRESHOLD).logit() - self.gain * passing)
        scores = (logits * self.gain + self.shift).sigmoid()
        best = scores.max(2).values.topk(CANDIDATES).indices[0]
        anchors, deltas = self.anchors[best], predicted["bbox_regression"][:, best] * 0.1
        sizes = anchors[:, 2:] - anchors[:, :2]
        centres, halves = anchors[:, :2] + sizes * (0.5 + deltas[..., :2]), sizes * deltas[..., 2:].exp() / 2
        boxes, scores = torch.cat([centres - halves, centres + halves], 2), scores[:, best].transpose(1, 2)
        image, label, box = Suppression.apply(boxes, scores).unbind(1)
        dets = torch.cat([boxes[image, box], scores[image, label, box][:, None]], 1)
        dets, label = torch.cat([dets, torch.zeros(1, 5)]), torch.cat([label, torch.tensor([-1])])
        order = dets[:, 4].sort(descending=True).indices[:KEPT]
        return dets[order][None], label[order][None]


def detector(folder: Path, network: nn.Module, height: int, width: int) -> None:
    model = Detections(network)
    steps = layout.detector_steps(width, height, keep_ratio=False)
    layout.write_image_package(
        folder, steps, "mmdet.ResizeBBox", {"score_thr": SCORE_THRESHOLD}, is_batched=False
    )
    free = {"dets": {1: "count"}, "labels": {1: "count"}}
    export(model, calibrated(model, height, width), folder, list(free), free)


def retinanet() -> nn.Module:
    pyramid = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        norm_layer=nn.BatchNorm2d,
        returned_layers=[2, 3, 4],
        extra_blocks=detection.retinanet.LastLevelP6P7(256, 256),
    )
    return detection.RetinaNet(pyramid, 80)


class Classes(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)["out"].argmax(1, keepdim=True)


def segmenter(folder: Path, build: Callable[..., nn.Module]) -> None:
    model = Classes(build(weights_backbone=None, num_classes=19))
    layout.write_image_package(
        folder, layout.segmenter_steps(512, 512), "mmseg.ResizeMask", {"num_classes": 19}, is_batched=False
    )
    export(model, calibrated(model, 512, 512), folder, ["output"])


def plain(folder: Path, model: nn.Module, *shape: int) -> None:
    layout.write_configs(folder, layout.task("Net", ["sample"], ["result"], name="model"))
    export(model.eval(), torch.zeros(1, *shape), folder, ["output"], {"input": {0: "batch"}})


def perceptron(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    )


WRITERS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda folder: classifier(folder, models.resnet18()),
    "mobilenet_v2": lambda folder: classifier(folder, models.mobilenet_v2()),
    "ssdlite": lambda folder: detector(
        folder, detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), 320, 320
    ),
    "retinanet_r18": lambda folder: detector(folder, retinanet(), 320, 416),
    "lraspp": lambda folder: segmenter(folder, models.segmentation.lraspp_mobilenet_v3_large),
    "deeplabv3": lambda folder: segmenter(folder, models.segmentation.deeplabv3_mobilenet_v3_large),
    "mlp_256": lambda folder: plain(folder, perceptron(256), 784),
    "mlp_1024": lambda folder: plain(folder, perceptron(1024), 784),
    "resnet18_32px": lambda folder: plain(folder, models.resnet18(num_classes=10), 3, 32, 32),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for package in map(Path, sys.argv[1:]):
        torch.manual_seed(0)
        WRITERS[package.name](package)
