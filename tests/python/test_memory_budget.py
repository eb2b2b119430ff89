"""Steps under a memory budget, each in a process of its own, since the budget is the whole process's."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, re, sys
import numpy as np
import lazulite as lz

nn = lz.nn

def mobilenet():
    return lz.models.mobilenet_v2(num_classes=10), lz.randn(8, 3, 128, 128)

def transformer():
    layers = [nn.TransformerEncoderLayer(64, 4, 256, 0.1, "gelu", batch_first=True) for _ in range(8)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 64, 10)), lz.randn(16, 128, 64)

def step(budget):
    lz.manual_seed(0)
    model, x = globals()[sys.argv[1]]()
    x, labels = lz.array(x.numpy()), lz.array(np.arange(x.shape[0]) % 10)
    before = [weight.numpy().copy() for weight in model.parameters()]
    optimizer = lz.optim.SGD(model.parameters(), lr=1)
    loss = nn.functional.cross_entropy(model(x), labels)
    if budget:
        lz.set_memory_budget(1)
        try:
            optimizer.step(loss)
        except lz.Error as error:
            budget = int(re.search(r"needs at least (\\d+) MB", str(error))[1]) + 4
        assert all((old == new.numpy()).all() for old, new in zip(before, model.parameters()))
    lz.set_memory_budget(budget)
    optimizer.step(loss)
    arena = lz.statistics()["arena_bytes"]
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
    change = np.concatenate([(new.numpy() - old).ravel() for old, new in zip(before, model.parameters())])
    return {"budget": budget, "arena": arena, "peak": peak}, change

tight, change = step(True)
free, expected = step(0)
error = np.linalg.norm(change - expected) / np.linalg.norm(expected)
print(json.dumps([tight, free, float(error)]))
"""


@pytest.mark.parametrize("model", ["mobilenet", "transformer"])
def test_the_budget_that_a_refusal_names_is_kept_and_changes_no_gradient(model):
    result = subprocess.run([sys.executable, "-c", PROGRAM, model], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    tight, free, error = json.loads(result.stdout)
    assert tight["peak"] <= tight["budget"]
    assert tight["arena"] < 0.7 * free["arena"]
    assert error < 1e-4
