"""Edits, optimizes, verifies and converts ONNX models, and names the pass that breaks one."""

from ._builder import Builder, Match
from ._definitions import Contract, Invariant, Operator, Pass, graph_pass, invariant, module_pass
from ._diagnostics import (
    Diagnostic,
    Error,
    IrError,
    ModelError,
    PassError,
    Refusal,
    ShapeError,
    TenonWarning,
    UsageError,
)
from ._from_torch import from_torch
from ._loader import native as _extension
from ._lowerings import Lowering, lowering
from ._model import Model, PassStatistics, RunResult, load, parse
from ._native import Block, Graph, Module, Node, PassContext, Savepoint, Value
from ._optimize import inspect, optimize, verify
from ._parts import Attribute, Attributes, Lane, Port, Trait, Use
from ._patterns import Pattern, PatternBuilder
from ._registry import repeat
from ._rules import Rule, RuleOptions, RuleSet, rule
from ._types import Dim, ElementType, Type

__version__: str = _extension.version

__all__ = [
    "Attribute", "Attributes", "Block", "Builder", "Contract", "Diagnostic", "Dim", "ElementType",
    "Error", "Graph", "Invariant", "IrError", "Lane", "Lowering", "Match", "Model", "ModelError",
    "Module", "Node", "Operator", "Pass", "PassContext", "PassError", "PassStatistics", "Pattern",
    "PatternBuilder", "Port", "Refusal", "Rule", "RuleOptions", "RuleSet", "RunResult", "Savepoint",
    "ShapeError", "TenonWarning", "Trait", "Type", "UsageError", "Use", "Value", "from_torch",
    "graph_pass", "inspect", "invariant", "load", "lowering", "module_pass", "optimize", "parse",
    "repeat", "rule", "verify",
]  # fmt: skip

# Tracebacks and pickles name them by where they will stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
