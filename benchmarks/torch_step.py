"""Times PyTorch's fused AdamW step: train.py's PyTorch side, which mirrors train_step.cpp."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from cases import TOKENS
from checkpoint_names import with_checkpoint_names
from step_server import INPUT_SETS, LABEL_SETS, Report, Settings, Training, items, serve
from torch_workloads import MODELS, Variant


class Arithmetic(torch.overrides.TorchFunctionMode):
    """Counts the multiply-adds of contractions, once more for each operand that gets a gradient.

    PyTorch's own counter misses fused attention and LSTMs, and overstates grouped convolutions.
    """

    products = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in ("linear", "conv2d"):
            self.add(result.numel() * args[1][0].numel(), *args[:2])
        elif name == "scaled_dot_product_attention":
            self.add(2 * result.numel() * args[1].size(-2), *args[:2])
        elif name == "lstm":
            steps = args[0].numel() // args[0].size(-1)
            for index, weight in enumerate(weight for weight in args[2] if weight.ndim == 2):
                self.add(steps * weight.numel(), result[0] if index else args[0], weight)
        return result

    def add(self, products: int, *operands: torch.Tensor) -> None:
        self.products += products * (1 + sum(operand.requires_grad for operand in operands))


class TorchTraining(Training):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        torch.set_num_threads(int(settings["threads"]))
        torch.manual_seed(0)
        self.bf16 = settings["bf16"] == "1"
        self.model = MODELS[settings["workload"]](Variant()).train()
        if prefixes := tuple(items(settings["train"])):
            for name, parameter in with_checkpoint_names(dict(self.model.named_parameters())).items():
                parameter.requires_grad_(name.startswith(prefixes))
        tokens, classes = settings["tokens"] == "1", int(settings["classes"])
        self.inputs = [
            torch.randint(TOKENS, self.shape) if tokens else torch.randn(self.shape)
            for _ in range(INPUT_SETS)
        ]
        self.labels = [torch.randint(classes, self.shape[:1]) for _ in range(LABEL_SETS)]
        if settings["channels_last"] == "1":
            self.model.to(memory_format=torch.channels_last)
            self.inputs = [x.contiguous(memory_format=torch.channels_last) for x in self.inputs]
        self.optimizer = self.adamw(1e-4)

    def adamw(self, rate: float) -> torch.optim.AdamW:
        return torch.optim.AdamW([p for p in self.model.parameters() if p.requires_grad], rate, fused=True)

    def step(self, optimizer: torch.optim.AdamW, x: torch.Tensor, labels: torch.Tensor) -> float:
        optimizer.zero_grad()
        if self.bf16:
            with torch.autocast("cpu", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(self.model(x), labels)
        else:
            loss = torch.nn.functional.cross_entropy(self.model(x), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    def check(self, settings: Settings) -> Report:
        from safetensors.torch import save_file

        # New data, on which the steps so far have not brought the loss near 0.
        x, labels = self.inputs[0].flip(-1), self.labels[-1]
        save_file({"inputs": x.contiguous(), "labels": labels}, settings["data"])
        if settings["weights"]:
            state = with_checkpoint_names(self.model.state_dict())
            save_file({name: value.contiguous() for name, value in state.items()}, settings["weights"])
        for module in self.model.modules():
            module.training = hasattr(module, "running_mean")
        report = self.two_losses(self.adamw(float(settings["rate"])), x, labels)
        self.model.train()
        return report

    def count(self, _: Settings) -> Report:
        with Arithmetic() as arithmetic:
            self.model(self.inputs[0][:2])
        return {"gflop": 2 * arithmetic.products / len(self.inputs[0][:2]) * self.shape[0] / 1e9}

    def export(self, settings: Settings) -> Report:
        # In training mode, so that no batch norm is folded away.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.model,
                (self.inputs[0],),
                settings["path"],
                dynamo=False,
                opset_version=17,
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
            )
        return {}


if __name__ == "__main__":
    # Lazulite flushes denormals too. Threads that start later inherit the mode.
    torch.set_flush_denormal(True)
    serve(TorchTraining)
