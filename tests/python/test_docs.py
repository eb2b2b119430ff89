"""The manual: its Python examples run, and its reference is complete and current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", flags=re.M | re.S)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if EXAMPLE.search(page.read_text())
]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "tools/generate_api_reference.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    names = {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        # With the lines before it left blank, a traceback points into the page.
        exec(compile("\n" * text.count("\n", 0, example.start(1)) + example[1], str(page), "exec"), names)


def test_every_public_name_is_described(generator):
    entries = [entry for namespace in generator["NAMESPACES"] for entry in generator["entries"](namespace)]
    assert [name for name, description in entries if not description or "arg0" in name] == []


def test_the_reference_is_current(generator):
    is_current = generator["PAGE"].read_text() == generator["reference"]()
    assert is_current, "run: ./run python tools/generate_api_reference.py"
