"""transformers renames ViT's parameters as it loads them. Lazulite keeps the checkpoint files' names."""

import re
from collections.abc import Mapping
from typing import Any

VIT_NAMES = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


def with_checkpoint_names(state: Mapping[str, Any]) -> dict[str, Any]:
    if not any(name.endswith("cls_token") for name in state):
        return dict(state)

    def renamed(name: str) -> str:
        for loaded, stored in VIT_NAMES.items():
            name = name.replace(loaded, stored)
        return re.sub(r"\blayers\.", "encoder.layer.", name)

    return {renamed(name): value for name, value in state.items()}
