"""What every model from ncnn or MNN is checked for."""

import numpy as np
import onnx_export
from comparing import as_arrays, assert_same

import lazulite as lz


def assert_matches_singly_and_in_a_batch(model, samples, reference, tolerance=1e-4):
    """`reference` gives the outputs for one of `samples`, each a list of inputs."""
    singles = [as_arrays(model(*inputs)) for inputs in samples]
    for inputs, actual in zip(samples, singles, strict=True):
        assert_same(actual, reference(inputs), tolerance)
    together = as_arrays(model(*map(np.concatenate, zip(*samples, strict=True))))
    assert_same(together, list(map(np.concatenate, zip(*singles, strict=True))), tolerance)


def assert_tunes_and_converts(model, x, folder):
    """Tunes a classifier, and checks the tuned answers of its .lz and ONNX files."""
    labels = np.arange(len(x)) % 2
    before = {name: weight.numpy() for name, weight in model.named_parameters()}
    optimizer = lz.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0)
    losses = []
    model.train()
    for _ in range(10):
        loss = lz.nn.functional.cross_entropy(model(x), labels)
        optimizer.step(loss)
        losses.append(loss.item())
    model.eval()
    assert losses[-1] < losses[0]
    assert not [name for name, weight in model.named_parameters() if (weight.numpy() == before[name]).all()]

    tuned = as_arrays(model(x))
    lz.save(model, folder / "tuned.lz")
    assert_same(as_arrays(lz.load(folder / "tuned.lz")(x)), tuned)
    lz.save(model, folder / "tuned.onnx")
    assert_same(onnx_export.run(onnx_export.open_checked(folder / "tuned.onnx"), x), tuned, 1e-4)
