"""The PyTorch twins of the models in workloads.hpp, with the same parameter names, and the untuned models."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from cases import LARGE, SMALL, TOKENS


@dataclass(frozen=True)
class Variant:
    small: bool = False
    dropout: bool = True


@dataclass(frozen=True)
class Workload:
    model: Callable[[Variant], nn.Module]
    shape: tuple[int, ...]
    classes: int
    takes_tokens: bool = False

    def random_input(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randint(TOKENS, shape) if self.takes_tokens else torch.randn(shape)


class Classifier(nn.Module):
    """A sequence model with a linear head on one position of its first output."""

    def __init__(self, body: nn.Module, width: int, position: int, classes: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(width, classes)
        self.position = position

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(x)[0][:, self.position])


class Adapted(nn.Module):
    """A layer without bias, plus a trainable product of low rank."""

    RANK = 8

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.weight = base.weight
        self.lora_A = nn.Linear(base.in_features, self.RANK, bias=False)
        self.lora_B = nn.Linear(self.RANK, base.out_features, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x, self.weight) + self.lora_B(self.lora_A(x))


def mlp(_: Variant) -> nn.Module:
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))


def lenet(_: Variant) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 20, 5),
            pool1=nn.MaxPool2d(2),
            conv2=nn.Conv2d(20, 50, 5),
            pool2=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            fc1=nn.Linear(800, 500),
            relu6=nn.ReLU6(),
            fc2=nn.Linear(500, 10),
        )
    )


def lstm(_: Variant) -> nn.Module:
    return Classifier(nn.LSTM(64, 128, num_layers=2, batch_first=True), 128, -1, 10)


# torchvision and transformers are imported only where they are used, so that PyTorch's peak memory has no
# more of them than its model needs.
def from_torchvision(name: str, **fixed: float) -> Callable[[Variant], nn.Module]:
    def model(variant: Variant) -> nn.Module:
        import torchvision

        options = {} if variant.dropout or name.startswith("resnet") else {"dropout": 0.0}
        return torchvision.models.get_model(name, num_classes=10, **(options | fixed))

    return model


def minilm(variant: Variant) -> nn.Module:
    from transformers import BertConfig, BertModel

    width = 48 if variant.small else 384
    dropout = 0.1 if variant.dropout else 0.0
    config = BertConfig(
        hidden_size=width,
        num_hidden_layers=2 if variant.small else 6,
        num_attention_heads=12,
        intermediate_size=4 * width,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    return Classifier(BertModel(config, add_pooling_layer=False), width, 0, 2)


def vit_small(variant: Variant) -> nn.Module:
    from transformers import ViTConfig, ViTModel

    width = 48 if variant.small else 384
    config = ViTConfig(
        hidden_size=width,
        num_hidden_layers=2 if variant.small else 12,
        num_attention_heads=6,
        intermediate_size=4 * width,
        image_size=64 if variant.small else 224,
    )
    return Classifier(ViTModel(config, add_pooling_layer=False), width, 0, 2)


def smollm_lora(variant: Variant) -> nn.Module:
    from transformers import LlamaConfig, LlamaModel

    width = 72 if variant.small else 576
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=width,
        intermediate_size=192 if variant.small else 1536,
        num_hidden_layers=2 if variant.small else 30,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    body = LlamaModel(config).requires_grad_(False)
    for path, module in list(body.named_modules()):
        if path.endswith(("q_proj", "v_proj")):
            body.set_submodule(path, Adapted(module))
    return Classifier(body, width, -1, 2)


def distilbert(_: Variant) -> nn.Module:
    from transformers import DistilBertConfig, DistilBertModel

    config = DistilBertConfig(dropout=0.0, attention_dropout=0.0)
    return Classifier(DistilBertModel(config), config.dim, 0, 2)


MODELS = {
    **{model.__name__: model for model in (mlp, lenet, lstm, minilm, vit_small, smollm_lora)},
    **{
        name: from_torchvision(name)
        for name in ("mobilenet_v2", "mobilenet_v3_small", "resnet18", "resnet50")
    },
    # The untuned ones draw no random numbers, so that a loaded file's loss can be compared while it trains.
    "efficientnet_b0": from_torchvision("efficientnet_b0", dropout=0.0, stochastic_depth_prob=0.0),
    "regnet_y_400mf": from_torchvision("regnet_y_400mf"),
    "shufflenet_v2_x1_0": from_torchvision("shufflenet_v2_x1_0"),
    "squeezenet1_1": from_torchvision("squeezenet1_1", dropout=0.0),
    "convnext_tiny": from_torchvision("convnext_tiny", stochastic_depth_prob=0.0),
    "distilbert": distilbert,
}

WORKLOADS = {
    name: Workload(MODELS[name], case.shape, case.classes, case.tokens)
    for name, case in (SMALL | LARGE).items()
}
