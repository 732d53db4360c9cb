"""Draws ONNX nodes with constant inputs: odd ranks, empty tensors, negative axes, old opsets.

A maker returns the inputs and the attributes, where None is absent. It need not always be right:
what ONNX Runtime refuses is not compared.
"""

from . import elementwise, layers, movement
from .draw import MAKERS, Draw

__all__ = ["MAKERS", "Draw", "elementwise", "layers", "movement"]
