"""Writes the type stubs of `lazulite._core` from the signatures and docstrings of the built module."""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

from lazulite import _core

SUBMODULES = {name: value for name, value in vars(_core).items() if isinstance(value, ModuleType)}

HEADER = """\
# Generated from the extension module.
import builtins, collections.abc, os, pathlib, typing
import numpy as np
import lazulite._core.top
from lazulite._results import ValuesAndIndices
from lazulite._typing import DTypeLike, VariableLike
"""

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
BINARY = [*(form + name for form in ("", "r", "i") for name in ARITHMETIC), "lt", "le", "gt", "ge"]

# CPython's slots carry no types, and pybind11 cannot name NumPy's without importing it.
VARIABLE_SIGNATURES = {
    **{f"__{name}__": "(self, other: VariableLike, /) -> Variable" for name in BINARY},
    **{f"__{name}__": "(self) -> Variable" for name in ("neg", "pos", "abs", "invert")},
    **{f"__{name}__": "(self, other: typing.Any, /) -> typing.Any" for name in ("eq", "ne")},
    **{f"__{name}__": "(self) -> int" for name in ("int", "index", "len", "hash")},
    "__bool__": "(self) -> bool",
    "__float__": "(self) -> float",
    "__iter__": "(self) -> collections.abc.Iterator[Variable]",
    "__getitem__": "(self, key: typing.Any, /) -> Variable",
    "__setitem__": "(self, key: typing.Any, value: VariableLike, /) -> None",
    "numpy": "(self) -> numpy.typing.NDArray[typing.Any]",
}


def qualify(annotation: str) -> str:
    """Spells out the names that a member of the package could shadow, such as `bool`."""
    annotation = re.sub(
        r"typing\.Supports(Int|Float)( \| typing\.SupportsIndex)?", lambda m: m[1].lower(), annotation
    )
    annotation = re.sub(r"(?<![\w.])object\b", "typing.Any", annotation)
    annotation = re.sub(r"(?<![\w.])(lazulite\.)?(Variable|DType)\b", r"lazulite._core.top.\2", annotation)
    annotation = re.sub(r"\bos\.PathLike\b(?!\[)", "os.PathLike[str]", annotation)
    annotation = re.sub(r"\b(collections\.abc\.Callable)\b(?!\[)", r"\1[..., typing.Any]", annotation)
    annotation = re.sub(r"(?<![\w.])(tuple|list|dict)\b(?!\[)", "typing.Any", annotation)
    return re.sub(r"(?<![\w.])(bool|int|float|tuple|list|dict|slice|type|numpy)\b", qualify_name, annotation)


def qualify_name(match: re.Match[str]) -> str:
    return "np" if match[1] == "numpy" else f"builtins.{match[1]}"


def parse(signature: str) -> ast.FunctionDef:
    # A default that is an object shows as its repr.
    source = re.sub(r"= <[^<>]*>", "= ...", signature)
    try:
        function = ast.parse(f"def f{source}: ...").body[0]
    except SyntaxError as error:
        raise SystemExit(
            f"this signature names a class that is not bound, or bound later: {signature}"
        ) from error
    assert isinstance(function, ast.FunctionDef)
    return function


def documented_signatures(function: Any) -> list[tuple[str, str]]:
    """The signature and the description of each overload."""
    text = inspect.unwrap(function).__doc__ or ""
    parts = re.split(r"^\d+\. (?=\w+\()", text, flags=re.M)[1:] if "Overloaded function." in text else [text]
    split = (part.partition("\n") for part in parts)
    return [(line[line.index("(") :], description.strip()) for line, _, description in split]


def function_stub(name: str, signature: str, description: str, is_method: bool) -> str:
    function = parse(signature)
    function.name = name
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    for argument in (*positional, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg):
        if argument:
            annotation = ast.unparse(argument.annotation) if argument.annotation else "object"
            argument.annotation = ast.Name(qualify(annotation))
    if is_method:
        positional[0].arg, positional[0].annotation = "self", None
    function.returns = ast.Name(qualify(ast.unparse(function.returns or ast.Name("object"))))
    if description:
        function.body = [ast.Expr(ast.Constant(description))]
    return ast.unparse(function)


def overloads_stub(name: str, function: Any, is_method: bool, decorator: str = "") -> str:
    overloads = documented_signatures(function)
    prefix = ("@typing.overload\n" if len(overloads) > 1 else "") + decorator
    return "\n".join(prefix + function_stub(name, *overload, is_method) for overload in overloads)


def property_stub(name: str, member: property) -> str:
    signature, _ = documented_signatures(member.fget)[0]
    text = "@property\n" + function_stub(name, signature, member.__doc__ or "", is_method=True)
    if member.fset:
        setter = function_stub(name, documented_signatures(member.fset)[0][0], "", is_method=True)
        text += f"\n@{name}.setter\n{setter}"
    return text


def is_bound(member: Any) -> bool:
    return type(inspect.unwrap(member)).__name__ in ("instancemethod", "builtin_function_or_method")


def member_stub(owner: type, name: str, member: Any) -> str | None:
    if owner is _core.top.Variable and name in VARIABLE_SIGNATURES:
        description = documented_signatures(member)[0][1] if is_bound(member) else ""
        return function_stub(name, VARIABLE_SIGNATURES[name], description, is_method=True)
    if name.startswith("_pybind11") or name in ("__new__", "__reduce__", "__getstate__", "__setstate__"):
        return None
    if isinstance(member, property):
        return property_stub(name, member)
    if isinstance(member, staticmethod):
        return overloads_stub(name, member.__func__, is_method=False, decorator="@staticmethod\n")
    if owner is _core.nn.Module and name == "forward":
        # A subclass may give it any signature.
        return function_stub(
            name, "(self, *args, **kwargs)", documented_signatures(member)[0][1], is_method=True
        )
    return overloads_stub(name, member, is_method=True) if is_bound(member) else None


def base_name(base: type) -> str:
    return f"{'lazulite._core.top' if base.__module__ == 'lazulite' else base.__module__}.{base.__name__}"


def class_stub(name: str, owner: type) -> str:
    bases = [
        base_name(base) for base in owner.__bases__ if base.__name__ not in ("object", "pybind11_object")
    ]
    members = [member_stub(owner, *item) for item in vars(owner).items()]
    body = "\n".join([repr(owner.__doc__ or ""), *filter(None, members)])
    return f"class {name}({', '.join(bases)}):\n{textwrap.indent(body, '    ')}"


def module_stub(module: ModuleType) -> str:
    parts = [HEADER, *(f"import {each.__name__}" for each in SUBMODULES.values())]
    members = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    for name, value in members.items():
        if isinstance(value, type):
            parts.append(
                class_stub(name, value) if value.__name__ == name else f"{name} = {base_name(value)}"
            )
        elif callable(value):
            parts.append(overloads_stub(name, value, is_method=False))
        else:
            parts.append(f"{name}: {qualify(type(value).__name__)}")
    parts.append(f"__all__ = {[name for name in members if not name.startswith('_')]}")
    return "\n".join(parts) + "\n"


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, module in SUBMODULES.items():
        (folder / f"{name}.pyi").write_text(module_stub(module))
    imports = "".join(f"from . import {name} as {name}\n" for name in SUBMODULES)
    (folder / "__init__.pyi").write_text(f"{imports}version: str\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
