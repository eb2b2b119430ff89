"""What a benchmark can train, described without importing either framework."""

from dataclasses import dataclass, replace

# Every text model's vocabulary has at least this many tokens.
TOKENS = 30000


@dataclass(frozen=True)
class Case:
    workload: str
    shape: tuple[int, ...]
    classes: int
    tokens: bool = False
    threads: int = 0
    bf16: bool = False
    # Prefixes of the parameters to train, instead of all.
    train: tuple[str, ...] = ()
    # Lazulite reads the loss before the step.
    read_first: bool = False
    # Each step cuts its batch to the next of these lengths.
    lengths: tuple[int, ...] = ()
    # Lazulite's memory budget in MB, or 0.
    budget: int = 0
    # Lazulite loads the model from this ONNX file.
    file: str = ""

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 4

    @property
    def label(self) -> str:
        return f"{self.workload} ({self.shape[0]})"

    def with_batch(self, batch: int) -> "Case":
        return replace(self, shape=(batch, *self.shape[1:]))


def by_name(*cases: Case) -> dict[str, Case]:
    return {case.workload: case for case in cases}


SMALL = by_name(
    Case("mlp", (64, 784), 10), Case("lenet", (64, 1, 28, 28), 10), Case("lstm", (32, 50, 64), 10)
)
LARGE = by_name(
    Case("mobilenet_v2", (16, 3, 224, 224), 10),
    Case("mobilenet_v3_small", (16, 3, 224, 224), 10),
    Case("resnet18", (16, 3, 224, 224), 10),
    Case("resnet50", (8, 3, 224, 224), 10),
    Case("minilm", (8, 128), 2, tokens=True),
    Case("vit_small", (4, 3, 224, 224), 2),
    Case("smollm_lora", (2, 128), 2, tokens=True),
)
# Models that Lazulite has no definition of, and that no kernel was tuned on.
UNTUNED = by_name(
    Case("efficientnet_b0", (8, 3, 224, 224), 10),
    Case("regnet_y_400mf", (8, 3, 224, 224), 10),
    Case("shufflenet_v2_x1_0", (16, 3, 224, 224), 10),
    Case("squeezenet1_1", (16, 3, 224, 224), 10),
    Case("convnext_tiny", (2, 3, 224, 224), 10),
    Case("distilbert", (4, 64), 2, tokens=True),
)


def picks(part: str, workload: str) -> bool:
    """A whole name picks only itself, or lenet would bring the MobileNets with it."""
    return part == workload if part in SMALL | LARGE | UNTUNED else part in workload
