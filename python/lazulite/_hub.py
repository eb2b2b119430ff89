"""Finds the folder of a model that is given by its name on the Hugging Face hub."""

import os
import re

from lazulite._core.top import FileError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILE = re.compile(r".*\.(lz|onnx|safetensors|pt|pt2|pth|bin|param|mnn|json|zip)", re.IGNORECASE)
_FILES = [
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


def resolve(source: str) -> str:
    """The downloaded folder if `source` reads as "owner/name" and not as a local path; otherwise `source`."""
    if not _HUB_NAME.fullmatch(source) or _MODEL_FILE.fullmatch(source) or os.path.lexists(source):
        return source
    try:
        import huggingface_hub
    except ImportError as error:
        raise FileError(
            f'cannot load "{source}": there is no such path, and a hub name needs the package huggingface_hub'
        ) from error
    try:
        return str(huggingface_hub.snapshot_download(source, allow_patterns=_FILES))
    except Exception as error:
        raise FileError(
            f'cannot load "{source}": there is no such path, and the hub says: {error}'
        ) from error
