"""One side of generate.py: transformers, or Lazulite with weights of one format."""

import time
import zlib
from abc import ABC, abstractmethod

from step_server import Report, Settings, serve

CHAT = [{"role": "user", "content": "Write a long story about a lighthouse keeper who finds a map."}]


class Writer(ABC):
    chat_ids: list[int]

    @abstractmethod
    def write(self, prompt: list[int], tokens: int) -> list[int]:
        """Exactly so many greedy tokens, from an empty cache."""

    def run(self, settings: Settings) -> Report:
        """`prompt` is "chat" or a number of tokens. With one new token, it is the prompt's that count."""
        length, tokens = settings["prompt"], int(settings["tokens"])
        prompt = self.chat_ids if length == "chat" else list(range(100, 100 + int(length)))
        start = time.perf_counter()
        ids = self.write(prompt, tokens)
        seconds = time.perf_counter() - start
        assert len(ids) == tokens
        counted = len(prompt) if tokens == 1 else tokens
        return {"per_second": counted / seconds, "checksum": zlib.crc32(str(ids).encode())}


class Ours(Writer):
    def __init__(self, settings: Settings) -> None:
        import lazulite as lz

        lz.set_num_threads(int(settings["threads"]))
        start = time.perf_counter()
        if group := int(settings["group"]):
            self.generator = lz.Generator(lz.load(settings["folder"]))
            lz.narrow_weights(self.generator.model, settings["weights"], group_size=group)
        else:
            self.generator = lz.Generator.load(settings["folder"], weights=settings["weights"])
        self.generator.generate(CHAT, max_new_tokens=1)
        self.start = time.perf_counter() - start
        ids = lz.Tokenizer(settings["folder"]).apply_chat_template(CHAT, add_generation_prompt=True)
        assert isinstance(ids, list)
        self.chat_ids = ids

    def write(self, prompt: list[int], tokens: int) -> list[int]:
        self.generator.clear_cache()
        return self.generator.generate(prompt, max_new_tokens=tokens, stop_token_ids=[]).ids

    def facts(self, _: Settings) -> Report:
        """`start` is the time from loading the folder to the first token."""
        model = self.generator.model
        weights = [weight for _name, weight in (*model.named_parameters(), *model.named_buffers())]
        return {
            "bytes": sum(weight.numel() * weight.dtype.itemsize for weight in weights),
            "start": self.start,
        }


class Transformers(Writer):
    def __init__(self, settings: Settings) -> None:
        import torch
        import transformers

        torch.set_num_threads(int(settings["threads"]))
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            settings["folder"], dtype=torch.float32
        )
        self.model.generation_config.eos_token_id = None
        tokenizer = transformers.AutoTokenizer.from_pretrained(settings["folder"])
        self.chat_ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)

    def write(self, prompt: list[int], tokens: int) -> list[int]:
        import torch

        ids = torch.tensor([prompt])
        with torch.inference_mode():
            whole = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens)
        return list(whole[0, len(prompt) :].tolist())

    def bandwidth(self, _: Settings) -> Report:
        import torch

        array, times = torch.ones(128 << 20), []
        for _turn in range(5):
            start = time.perf_counter()
            array.sum()
            times.append(time.perf_counter() - start)
        return {"bytes_per_second": array.nbytes / min(times)}


if __name__ == "__main__":
    serve(lambda settings: (Transformers if settings["weights"] == "transformers" else Ours)(settings))
