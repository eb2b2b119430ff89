"""Writes docs/onnx-ops.md from the reader's table of converters and the standard's list of ops."""

from pathlib import Path

import onnx.defs

import lazulite as lz

PAGE = Path(__file__).resolve().parents[1] / "docs/onnx-ops.md"
INTRODUCTION = """# ONNX ops

<!-- Written by tools/generate_onnx_ops.py. -->

What `Module::load` and `lz.load` read, in every opset from 7 to {newest}. An op is either converted
*directly*, or through the *body* of other ops by which the standard defines it. You can
[add the others](onnx-reader.md#adding-an-op).
"""


def page() -> str:
    notes = lz.converted_ops("onnx")
    routes = dict.fromkeys(notes, "directly")
    for schema in onnx.defs.get_all_schemas():
        name = f"{schema.domain}::{schema.name}" if schema.domain else schema.name
        has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        routes.setdefault(name, "body" if has_body else "")
    lines = [INTRODUCTION.format(newest=onnx.defs.onnx_opset_version())]
    for domain in sorted({name.rpartition("::")[0] for name in routes}):
        ops = {
            name.rpartition("::")[2]: name for name in sorted(routes) if name.rpartition("::")[0] == domain
        }
        lines += [f"## {domain or 'The standard domain'}", "", "| op | read | limits |", "|---|---|---|"]
        lines += [
            f"| {op} | {routes[name]} | {notes.get(name, '')} |" for op, name in ops.items() if routes[name]
        ]
        if missing := [op for op, name in ops.items() if not routes[name]]:
            lines += ["", f"Not supported: {', '.join(missing)}."]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
