"""The default recipe of `lazulite finetune` in PyTorch: torch_finetune.py WEIGHTS PHOTOS OUTPUT.

The frozen ResNet-18's features are computed once here too, in PyTorch's faster layout.
"""

import json
import sys
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torchvision import transforms

BATCH, EPOCHS, RATE = 32, 40, 1e-2


def features_of(trunk: torch.nn.Module, folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = [transforms.Resize(224), transforms.CenterCrop(224), transforms.ToTensor(), normalize]
    photos = torchvision.datasets.ImageFolder(folder, transforms.Compose(steps))
    with torch.no_grad():
        batches = torch.utils.data.DataLoader(photos, BATCH)
        features = [trunk(images.to(memory_format=torch.channels_last)) for images, _ in batches]
    return torch.cat(features), torch.tensor(photos.targets)


def main(weights: Path, photos: Path, output: Path) -> None:
    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(weights))
    model.fc = torch.nn.Identity()
    model.eval().to(memory_format=torch.channels_last)
    features, labels = features_of(model, photos / "train")
    held_out, held_out_labels = features_of(model, photos / "val")

    head = torch.nn.Linear(features.shape[1], int(labels.max()) + 1)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.AdamW(head.parameters(), RATE, fused=True)
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RATE, steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(head(features[batch]), labels[batch]))
            optimizer.step()
            schedule.step()
        accuracy = (head(held_out).argmax(1) == held_out_labels).double().mean().item()

    model.fc = head
    torch.save(model.state_dict(), output)
    print(json.dumps({"accuracy": accuracy}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
