"""Small models for each rule of opset conversion. ONNX Runtime says what they compute."""

from . import arithmetic, control_flow, images, layers, movement
from .case import Case

CASES: list[Case] = [
    case for family in (arithmetic, control_flow, images, layers, movement) for case in family.CASES
]
