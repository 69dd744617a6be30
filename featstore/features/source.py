"""What a Python function says: its source, and the names that it reads and writes."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_CHANGING = frozenset({"__setitem__", "append", "extend", "insert", "update", "setdefault", "pop", "clear"})


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[CodeType, ast.FunctionDef]:
    """Each function of a file, by what it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them
            tree = ast.parse(text)
            compiled = compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:
        return {}
    nodes = {
        (node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    return {code: nodes[key] for code in _nested(compiled) if (key := (code.co_name, code.co_firstlineno)) in nodes}


def _instructions(code: CodeType) -> str:
    constants = [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in code.co_consts]
    constants = [_instructions(each) if isinstance(each, CodeType) else each for each in constants]
    return repr((code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars))


def text_of(code: CodeType) -> str:
    """The function without comments, layout, docstring or decorators.

    If there is no source, or the file has been edited since the import, it is the bytecode. That is as true to what
    runs, but differs between versions of Python.
    """
    linecache.checkcache(code.co_filename)
    node = _functions_in("".join(linecache.getlines(code.co_filename))).get(code)
    if node is None:
        return _instructions(code)
    return "\n".join(map(ast.unparse, [node.args, *node.body[ast.get_docstring(node) is not None :]]))


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for part in _nested(code) for step in dis.get_instructions(part)]


def globals_read(code: CodeType) -> set[str]:
    return {step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def attributes_read(code: CodeType) -> set[str]:
    return {step.argval for step in _steps(code) if step.opname in (*_ATTRIBUTE, "IMPORT_FROM")}


def imports(code: CodeType) -> list[tuple[str, tuple[str, ...] | None, int]]:
    """Each import statement in its body, as ``__import__`` takes it: the module, the names, and the leading dots."""
    steps = [step for step in _steps(code) if step.opname != "EXTENDED_ARG"]
    threes = zip(steps, steps[1:], steps[2:], strict=False)
    return [(step.argval, names.argval, dots.argval) for dots, names, step in threes if step.opname == "IMPORT_NAME"]


def names_rebound(code: CodeType) -> set[str]:
    """Those that it assigns to as ``global`` or ``nonlocal``."""
    return {step.argval for step in _steps(code) if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}


def _writes(before: dis.Instruction, step: dis.Instruction) -> bool:
    if step.opname == "STORE_ATTR":  # self.size = 1 leaves every class's size as it is
        return "self" not in before.argrepr.split(", ")
    if step.opname not in _ATTRIBUTE:
        return step.opname == "STORE_SUBSCR"
    # A set's add changes it, but in weights[0].add(y) it is a tensor's.
    return step.argval in _CHANGING or (step.argval == "add" and before.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))


def names_changed(code: CodeType) -> tuple[set[str], set[str]]:
    """The outer variables, and the attributes, in targets such as ``cache[key] = 1`` and ``Net.calls.append(1)``."""
    steps = [(step, step.positions[::2]) for step in _steps(code) if step.positions]  # with its line and column
    starts = {start for (before, _), (step, start) in pairwise(steps) if _writes(before, step)}
    targets = [step for step, start in steps if start in starts]
    return (
        {step.argval for step in targets if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")},
        {step.argval for step in targets if step.opname in ("STORE_ATTR", *_ATTRIBUTE)},
    )
