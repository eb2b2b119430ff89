"""Tokens per second beside transformers and llama.cpp."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from report import Table
from sides import Side

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 256
# By the name of a row: the format, and the size of a group.
WEIGHTS = {
    "float32": ("float32", 0),
    "bfloat16": ("bfloat16", 0),
    "int8": ("int8", 0),
    "int8, groups of 32": ("int8", 32),
    "int4, groups of 32": ("int4", 32),
}
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_gguf(folder: Path, path: Path) -> None:
    """At Q8_0, for llama-bench alone: it has no tokenizer, and its rotary pairs are in the folder's order."""
    import gguf

    import lazulite as lz

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for name, weight in lz.load(folder).named_parameters():
        for ours, theirs in GGUF_NAMES.items():
            name = name.replace(ours, theirs)
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_bench(program: Path, model: Path, threads: int, prompt: int, tokens: int) -> float:
    """With or without its flash attention, whichever is faster."""
    sizes = ["-t", str(threads), "-p", str(prompt), "-n", str(tokens), "-r", "1", "-fa", "0,1"]
    printed = subprocess.run([program, "-m", model, *sizes, "-o", "json"], capture_output=True, check=True)
    return max(float(row["avg_ts"]) for row in json.loads(printed.stdout))


def medians(rounds: int, turns: dict[str, Callable[[], float]]) -> dict[str, float]:
    results = [{name: turn() for name, turn in turns.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in turns}


def speed(side: Side, **settings: object) -> Callable[[], float]:
    return lambda: side.ask("run", **settings)["per_second"]


def beside_transformers(sides: dict[str, Side], options: argparse.Namespace) -> Table:
    names = ("transformers", "float32", "bfloat16")
    settings = {"prompt": "chat", "tokens": options.tokens}
    answers = {name: sides[name].ask("run", **settings)["checksum"] for name in names}
    speeds = medians(options.rounds, {name: speed(sides[name], **settings) for name in names})
    table = Table("generate")
    table.columns(f"a question and {options.tokens} new tokens", "tokens/s", "speed-up", "same tokens")
    for name, title in zip(
        names, ("transformers, float32", "float32", "bfloat16 weights, as stored"), strict=True
    ):
        same = "yes" if answers[name] == answers["transformers"] else "NO"
        table.add(title, f"{speeds[name]:.1f}", f"{speeds[name] / speeds['transformers']:.2f}", same)
    return table


def by_weights(sides: dict[str, Side], options: argparse.Namespace, gguf_file: Path) -> Table:
    """What llama-bench measures: new tokens from an empty context, and a prompt alone."""
    writing = {name: speed(sides[name], prompt=1, tokens=options.tokens) for name in WEIGHTS}
    reading = {name: speed(sides[name], prompt=PROMPT_TOKENS, tokens=1) for name in WEIGHTS}
    peer = "llama.cpp, Q8_0"
    if options.llama_cpp:
        setup = (options.llama_cpp / "bin" / "llama-bench", gguf_file, options.threads)
        writing[peer] = lambda: llama_bench(*setup, 0, options.tokens)
        reading[peer] = lambda: llama_bench(*setup, PROMPT_TOKENS, 0)
    writing["memory"] = lambda: sides["transformers"].ask("bandwidth")["bytes_per_second"]
    written, read = medians(options.rounds, writing), medians(options.rounds, reading)

    table = Table("generate-weights")
    table.columns(
        "weights", "MB", "new tokens/s", "of llama.cpp", "of bandwidth", "prompt tokens/s", "start, s"
    )
    for name, prompt_speed in read.items():
        facts = sides[name].ask("facts") if name in sides else {"bytes": gguf_file.stat().st_size}
        table.add(
            name,
            f"{facts['bytes'] / 1e6:.0f}",
            f"{written[name]:.1f}",
            f"{written[name] / written[peer]:.2f}" if peer in written else "",
            f"{written[name] * facts['bytes'] / written['memory']:.0%}",
            f"{prompt_speed:.0f}",
            f"{facts['start']:.2f}" if "start" in facts else "",
        )
    table.note(
        f"Threads: {options.threads}. PyTorch sums a large array at {written['memory'] / 1e9:.1f} GB/s."
    )
    return table


def main() -> None:
    import huggingface_hub

    parser = argparse.ArgumentParser(prog="./run bench generate", description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="holds bin/llama-bench")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the tables into docs/performance.md")
    options = parser.parse_args()
    folder = Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    command = [sys.executable, str(Path(__file__).with_name("generate_side.py"))]
    sides = {name: Side(command, os.environ) for name in ("transformers", *WEIGHTS)}
    try:
        for name, side in sides.items():
            weights, group = WEIGHTS.get(name, (name, 0))
            side.ask("load", folder=folder, threads=options.threads, weights=weights, group=group)
        tables = [beside_transformers(sides, options)]
        print()
        with tempfile.TemporaryDirectory() as scratch:
            gguf_file = Path(scratch, "model.gguf")
            if options.llama_cpp:
                write_gguf(folder, gguf_file)
            tables.append(by_weights(sides, options, gguf_file))
    finally:
        for side in sides.values():
            side.stop()
    if options.write:
        for table in tables:
            table.write()


if __name__ == "__main__":
    main()
