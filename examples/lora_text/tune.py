"""Starts a LoRA fine-tune of a text model on questions and answers: tune.py MODEL_FOLDER PAIRS.tsv ADAPTER"""

import sys
from pathlib import Path

import lazulite as lz
from lazulite.nn import functional as F

STEPS = 5


def embed(model: lz.nn.Module, tokenizer: lz.Tokenizer, texts: list[str]) -> lz.Variable:
    batch = tokenizer(texts)
    states = model(batch["input_ids"], batch["attention_mask"])[0]
    return F.normalize((states * batch["attention_mask"][..., None]).sum(1), dim=1)


def main(folder: str, pairs_file: str, adapter: str) -> None:
    model, tokenizer = lz.load(folder), lz.Tokenizer(folder)
    pairs = [line.split("\t") for line in Path(pairs_file).read_text(encoding="utf-8").splitlines()]
    writes_text = model.output_names == ["logits"]

    lz.add_lora(model, ["q_proj", "v_proj"] if writes_text else ["query", "value"], r=8, lora_alpha=16)
    optimizer = lz.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(STEPS):
        if writes_text:  # a language model learns to answer
            batch = tokenizer(["\n".join(pair) for pair in pairs])
            ids, mask = batch["input_ids"], batch["attention_mask"]
            loss = F.next_token_loss(model(ids, mask), ids, mask)
        else:  # an encoder learns to put each question nearest to its own answer
            questions, answers = (embed(model, tokenizer, list(texts)) for texts in zip(*pairs, strict=True))
            loss = F.cross_entropy(20 * questions @ answers.T, lz.arange(len(pairs)))
        optimizer.step(loss)
        print(f"loss {loss.item():.6f}")
    lz.save_adapter(model, adapter, base_model=folder)
    lz.save_safetensors(optimizer.state_dict(), Path(adapter, "optimizer.safetensors"))


if __name__ == "__main__":
    main(*sys.argv[1:])
