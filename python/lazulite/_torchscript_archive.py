"""Makes a TorchScript archive safe to open.

`torch.jit.load` runs some of an archive's own code: every `__setstate__`, and the expressions of default
arguments and class constants. That code can read and write files. So the sources and pickles are checked
first, and PyTorch gets a new archive of just the entries that were checked.
"""

import ast
import io
import os
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lazulite._core.top import FileError

_KEPT = re.compile(r"(data|constants)(\.pkl|/\d+)|code/[\w/]+\.py|(\.data/)?version|byteorder")
_HARMLESS_GLOBAL = re.compile(
    r"__torch__(?!\.torch\.classes\b)[\w.]* \w+"
    r"|torch (\w+Storage|device|per_tensor_affine)"
    r"|torch\._utils _rebuild_tensor(_v\d)?"
    r"|torch\.jit\._pickle (build_\w+|restore_type_tag)"
    r"|collections OrderedDict"
)
# The two parsers might disagree on where such a character ends a line.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f]")
_LITERAL_PARTS = (ast.Constant, ast.Name, ast.Load, ast.List, ast.Tuple, ast.Dict)
_NAMED_CONSTANT = re.compile(r"CONSTANTS\.c\d+|__torch__[\w.]*|(float|torch\.device)\('[\w:-]+'\)")
_MOST_TEXT_BYTES = 1 << 26
# As for a .pt2.
_ALWAYS_UNPACKED_BYTES = 1 << 28
_MOST_GROWTH = 100
_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32"} | {
    "BFloat16": "bfloat16",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}


@dataclass(frozen=True)
class TensorType:
    """A dtype with sizes, of which a free one is -1."""

    shape: tuple[int, ...]
    dtype: str


def _refusal(cause: str) -> FileError:
    return FileError(
        f"{cause}, and a model file never runs code. If you trust the file, open it with torch.jit.load "
        "and give the module to lazulite.from_torch"
    )


def _evaluated_at_load(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield from node.args.defaults + [each for each in node.args.kw_defaults if each]
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield from node.decorator_list
        if not isinstance(node, ast.Module | ast.ClassDef):
            continue
        for statement in node.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                if statement.value and not _declares_attribute(statement):
                    yield statement.value
            elif not isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.Pass | ast.Import):
                raise _refusal("it has a statement outside its functions")


def _declares_attribute(statement: ast.Assign | ast.AnnAssign) -> bool:
    """Whether it is `__annotations__["0"] = type`, as for a name that is no identifier."""
    return isinstance(statement, ast.Assign) and ast.unparse(statement).startswith("__annotations__[")


def _is_literal(expression: ast.AST) -> bool:
    if isinstance(expression, ast.Attribute | ast.Call):
        return bool(_NAMED_CONSTANT.fullmatch(ast.unparse(expression)))
    if isinstance(expression, ast.UnaryOp):
        # On an object, an operator would call a method.
        return isinstance(expression.operand, ast.Constant | ast.Name)
    return isinstance(expression, _LITERAL_PARTS) and all(map(_is_literal, ast.iter_child_nodes(expression)))


def _check_source(name: str, text: str) -> None:
    if "__setstate__" in text:
        raise _refusal(f'"{name}" has a __setstate__, which loading would run')
    if _CONTROL_CHARACTER.search(text):
        raise _refusal(f'"{name}" has control characters that could hide code')
    for expression in _evaluated_at_load(ast.parse(text)):
        if not _is_literal(expression):
            raise _refusal(f'loading would evaluate `{ast.unparse(expression)[:80]}` in "{name}"')


def _check_pickle(name: str, contents: bytes) -> None:
    for opcode, argument, _ in pickletools.genops(contents):
        names_code = opcode.name in ("GLOBAL", "STACK_GLOBAL", "INST") or opcode.name.startswith("EXT")
        if names_code and not _HARMLESS_GLOBAL.fullmatch(str(argument)):
            raise _refusal(f'"{name}" would call "{argument}", as quantised and custom classes do')


class _ExampleReader(pickle.Unpickler):
    """Reads the types of the inputs that a model was traced with. It imports and calls nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if name.endswith("Storage"):
            return _DTYPES[name.removesuffix("Storage")]
        if name.startswith("_rebuild_tensor"):
            return lambda dtype, offset, shape, *others: TensorType(tuple(map(int, shape)), dtype)
        return lambda value=None, *others: value

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]


def _checked(archive: zipfile.ZipFile, packed_bytes: int) -> tuple[io.BytesIO, list[Any] | None]:
    root = archive.namelist()[0].partition("/")[0] + "/"
    if any(each.compress_type > zipfile.ZIP_DEFLATED for each in archive.infolist()):
        raise FileError("it is compressed by a method that PyTorch does not use")
    limit = max(_ALWAYS_UNPACKED_BYTES, _MOST_GROWTH * packed_bytes)
    if sum(each.file_size for each in archive.infolist()) > limit:
        raise FileError(f"it unpacks to more than the limit of {limit} bytes")
    rebuilt, examples = io.BytesIO(), None
    with zipfile.ZipFile(rebuilt, "w") as safe:
        for name, entry in {each.filename.removeprefix(root): each for each in archive.infolist()}.items():
            if not _KEPT.fullmatch(name) and name != "traced_inputs.pkl":
                continue
            if name.endswith((".py", ".pkl")) and entry.file_size > _MOST_TEXT_BYTES:
                raise FileError(f'"{name}" passes the limit of {_MOST_TEXT_BYTES} bytes')
            contents = archive.read(entry)
            if name == "traced_inputs.pkl":
                examples = _ExampleReader(io.BytesIO(contents)).load().get("forward")
                continue
            if name.endswith(".py"):
                _check_source(name, contents.decode())
            elif name.endswith(".pkl"):
                _check_pickle(name, contents)
            safe.writestr("model/" + name, contents)
    rebuilt.seek(0)
    return rebuilt, examples


def checked_copy(source: io.BytesIO | str) -> tuple[io.BytesIO, list[Any] | None]:
    """An archive that runs nothing when it is loaded, and the types of the inputs if it was traced."""
    try:
        with zipfile.ZipFile(source) as archive:
            return _checked(
                archive, os.path.getsize(source) if isinstance(source, str) else len(source.getvalue())
            )
    except FileError:
        raise
    except OSError as error:
        raise FileError(error.strerror or str(error)) from error
    except Exception as error:
        raise FileError(f"it is not TorchScript, or is truncated or damaged ({error})") from error
