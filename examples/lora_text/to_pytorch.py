"""Loads the adapter with PEFT and compares the outputs: to_pytorch.py MODEL_FOLDER ADAPTER"""

import sys

import peft
import torch
import transformers

import lazulite as lz


def main(folder: str, adapter: str) -> None:
    ours = lz.load(folder)
    lz.load_adapter(ours, adapter)
    writes_text = ours.output_names == ["logits"]
    auto = transformers.AutoModelForCausalLM if writes_text else transformers.AutoModel
    theirs = peft.PeftModel.from_pretrained(auto.from_pretrained(folder, dtype=torch.float32), adapter)

    ids = lz.Tokenizer(folder)("Why is the light blinking red?")["input_ids"]
    expected = theirs(input_ids=torch.tensor(ids.numpy()))[0].detach().numpy()
    actual = (ours(ids) if writes_text else ours(ids)[0]).numpy()
    print(f"largest output {abs(expected).max():.3g}, largest difference {abs(actual - expected).max():.3g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
