"""Where in Python's source something happened, and what the code there does with it."""

import ast
import dis
import functools
import itertools
import linecache
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
LIBRARIES = tuple(folder + os.sep for folder in (*torch.__path__, PACKAGE))
# These only pass a read on.
GO_BETWEENS = (__package__, "torch._tensor", "torch._dynamo", "torch._compile")
CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__

MAKE_TEXT = {"str", "repr", "format"}
HAND_ON = MAKE_TEXT | {"list", "tuple", "len", "int", "float"}
FACTORIES = {f"torch.{name}" for name in ("zeros", "ones", "empty")}
ASKS_TYPE = re.compile(r"\b(isinstance|type|is_tensor|is_tracing)\(")
SHOW_TEXT = {
    *("_assert", "_check", "torch_compilable_check"),
    *("print", "warn", "debug", "info", "warning", "warning_once", "error"),
}


@dataclass(frozen=True)
class Site:
    """One instruction."""

    code: CodeType
    offset: int

    @property
    def operation(self) -> str:
        return dis.opname[self.code.co_code[self.offset]]


def callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(GO_BETWEENS):
            yield frame
        frame = frame.f_back


def call_from(frame: FrameType, function: Any, args: Any, kwargs: Any) -> Any:
    """As if at that frame's line, which is then the one that a trace gives for what is called."""
    code = CALL.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno)
    return FunctionType(code, globals())(function, args, kwargs)


def current_line() -> str:
    """The innermost one outside PyTorch and Python's own library."""
    for frame in callers():
        path, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").split(".")[0]
        if not path.startswith(LIBRARIES) and package not in sys.stdlib_module_names:
            return f"{path}:{frame.f_lineno}"
    return ""


def traced_line(stack: str) -> str:
    """The same for the stack that a trace keeps with a node."""
    frames = re.findall(r"^(.+?)\((\d+)\): ", stack, re.MULTILINE)
    return next((f"{path}:{line}" for path, line in frames if not path.startswith(LIBRARIES)), "")


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` made it, with no failing operator behind that."""
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    if step is None or error.__context__ is not None:
        return False
    site = Site(step.tb_frame.f_code, step.tb_lasti)
    # A size is a tensor while it is traced, so a test of a type may fail only then.
    tests = (each.test for each in enclosing(site) if isinstance(each, ast.If | ast.Assert))
    asks_type = isinstance(error, TypeError) or any(ASKS_TYPE.search(ast.unparse(t)) for t in tests)
    return site.operation == "RAISE_VARARGS" and not asks_type


@functools.lru_cache(maxsize=16)
def syntax_of(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except SyntaxError:  # the file has changed since it was imported
        return ast.parse("")


def enclosing(site: Site) -> list[ast.AST]:
    """The syntax around an instruction, innermost first. Empty if there is no source."""
    span = next(itertools.islice(site.code.co_positions(), site.offset // 2, None))
    if None in span:
        return []
    start, end = (span[0], span[2]), (span[1], span[3])

    def encloses(node: ast.AST) -> bool:
        return isinstance(node, ast.expr | ast.stmt | ast.keyword | ast.excepthandler) and (
            (node.lineno, node.col_offset) <= start
            and end <= (node.end_lineno, node.end_col_offset)
        )

    def children(node: ast.AST) -> Iterator[ast.AST]:
        if not isinstance(node, ast.JoinedStr):
            return ast.iter_child_nodes(node)
        # Before Python 3.12 each part of an f-string has the span of the whole.
        return (part.value for part in node.values if isinstance(part, ast.FormattedValue))

    path = [syntax_of("".join(linecache.getlines(site.code.co_filename)))]
    while inner := next(filter(encloses, children(path[-1])), None):
        path.append(inner)
    return path[:0:-1]


def only_makes_a_message(site: Site) -> bool:
    """Whether what is read there goes straight into the text of an exception or of a log."""
    path = enclosing(site)
    is_text = False
    for depth, (node, parent) in enumerate(itertools.pairwise(path)):
        if isinstance(parent, ast.Raise) or (isinstance(parent, ast.Assert) and node is parent.msg):
            return True
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if name in SHOW_TEXT and isinstance(parent, ast.Expr):
                    return is_text or depth == 0
                if name not in HAND_ON:
                    return False
                is_text |= name in MAKE_TEXT
            case ast.JoinedStr() | ast.BinOp(left=ast.Constant(value=str()), op=ast.Mod()):
                is_text = True
            case ast.BinOp() | ast.Tuple() | ast.List() | ast.keyword():
                pass
            case _:
                return False
    return False


def makes_text(site: Site) -> bool:
    """Whether what is read there becomes text, wherever that goes."""
    is_formatted = site.operation.startswith("FORMAT") or "repr" in site.code.co_name
    return is_formatted or only_makes_a_message(site)


def tensors_sized_by(site: Site) -> set[str] | None:
    """For `n = len(x)`, where `n` only gives new tensors a size: their lines. Otherwise None."""
    match enclosing(site):
        case [ast.Call(func=ast.Name(id="len")), ast.Assign(targets=[ast.Name(id=name)]), *outer]:
            scopes = [each for each in outer if isinstance(each, ast.FunctionDef)]
        case _:
            return None
    if not scopes or name not in site.code.co_varnames or "locals" in site.code.co_names:
        return None

    def sizes_in(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return sizes_in(node.left) + sizes_in(node.right)
        return node.elts if isinstance(node, ast.Tuple | ast.List) else []

    nodes = list(ast.walk(scopes[0]))
    uses: set[ast.expr] = {n for n in nodes if isinstance(n, ast.Name) and n.id == name}
    lines = set()
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func) in FACTORIES:
            sizes = {size for each in call.args for size in (each, *sizes_in(each))}
            if uses & sizes:
                uses -= sizes
                span = range(call.lineno, (call.end_lineno or call.lineno) + 1)
                lines |= {f"{site.code.co_filename}:{line}" for line in span}
    return lines if len(uses) == 1 else None  # the assignment is left
