"""Optimizes, verifies and converts ONNX models, and names the pass that breaks one."""

from ._diagnostics import Diagnostic, Error, ModelError, PassError, TenonWarning, UsageError
from ._from_torch import from_torch
from ._loader import native as _extension
from ._optimize import optimize, verify

__version__: str = _extension.version

__all__ = [
    "Diagnostic",
    "Error",
    "ModelError",
    "PassError",
    "TenonWarning",
    "UsageError",
    "from_torch",
    "optimize",
    "verify",
]

# Tracebacks and pickles name them by where they will stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
