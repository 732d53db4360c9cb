"""Draws ONNX nodes, bends them to the edges of what is valid, and asks who gives which shapes."""

from .cases import Case, draw_case, versions
from .inferred import disagreements
from .makers import MAKERS
from .runtime import run_all

__all__ = ["MAKERS", "Case", "disagreements", "draw_case", "run_all", "versions"]
