"""Times Lazulite's AdamW step from Python: one side of train.py, with twins of workloads.hpp's models."""

from collections.abc import Callable

import lazulite as lz
from cases import TOKENS
from lazulite import nn
from step_server import INPUT_SETS, LABEL_SETS, Report, Settings, Training, serve


class Classifier(nn.Module):
    """A sequence model with a linear head on one position of its states."""

    def __init__(self, body: nn.Module, width: int, position: int, classes: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(width, classes)
        self.position = position

    def forward(self, x: lz.Variable) -> lz.Variable:
        states = self.body(x)
        return self.head((states[0] if isinstance(states, tuple) else states)[:, self.position])


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))


def encoder(make: Callable[..., nn.Module], layers: int, heads: int) -> nn.Module:
    body = make(
        hidden_size=384,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=1536,
        add_pooling_layer=False,
    )
    return Classifier(body, 384, 0, 2)


def smollm_lora() -> nn.Module:
    body = lz.models.llama(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    lz.add_lora(body, ["q_proj", "v_proj"], r=8, lora_alpha=8)
    return Classifier(body, 576, -1, 2)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "mlp": mlp,
    "lenet": lz.models.lenet,
    "lstm": lambda: Classifier(nn.LSTM(64, 128, num_layers=2, batch_first=True), 128, -1, 10),
    "mobilenet_v2": lambda: lz.models.mobilenet_v2(10),
    "mobilenet_v3_small": lambda: lz.models.mobilenet_v3_small(10),
    "resnet18": lambda: lz.models.resnet18(10),
    "resnet50": lambda: lz.models.resnet50(10),
    "minilm": lambda: encoder(lz.models.bert, 6, 12),
    "vit_small": lambda: encoder(lz.models.vit, 12, 6),
    "smollm_lora": smollm_lora,
}


def computed(x: lz.Variable) -> lz.Variable:
    return lz.array(x.numpy())


class LazuliteTraining(Training):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        lz.set_num_threads(int(settings["threads"]))
        lz.manual_seed(0)
        self.model = MODELS[settings["workload"]]()
        tokens, classes = settings["tokens"] == "1", int(settings["classes"])
        self.inputs = [
            computed(lz.randint(0, TOKENS, self.shape) if tokens else lz.randn(self.shape))
            for _ in range(INPUT_SETS)
        ]
        self.labels = [computed(lz.randint(0, classes, self.shape[:1])) for _ in range(LABEL_SETS)]
        self.optimizer = lz.optim.AdamW(self.model.parameters(), 1e-4)

    def step(self, optimizer: lz.optim.AdamW, x: lz.Variable, labels: lz.Variable) -> float:
        loss = nn.functional.cross_entropy(self.model(x), labels)
        optimizer.step(loss)
        return loss.item()

    def check(self, settings: Settings) -> Report:
        self.model.load_state_dict(lz.load_safetensors(settings["weights"]))
        for module in self.model.modules():
            module.training = hasattr(module, "running_mean")
        batch = lz.load_safetensors(settings["data"])
        optimizer = lz.optim.AdamW(self.model.parameters(), float(settings["rate"]))
        report = self.two_losses(optimizer, batch["inputs"], batch["labels"])
        self.model.train()
        return report


if __name__ == "__main__":
    serve(LazuliteTraining)
