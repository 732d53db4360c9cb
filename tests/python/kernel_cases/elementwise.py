"""Elementwise operators and casts."""

import numpy as np
from onnx import helper

from .draw import (
    ANY,
    COMMON,
    F64,
    FLOATS,
    I64,
    INTEGERS,
    NUMBERS,
    UNSIGNED,
    makes,
)


@makes(
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Log Mish "
    "Reciprocal Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)
def _(d):
    return [d.data(types=FLOATS)], {}


@makes("Abs Neg Relu Sign BitwiseNot Identity Size NonZero")
def _(d):
    return [d.data(types=INTEGERS if d.op == "BitwiseNot" else NUMBERS)], {}


@makes("Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu")
def _(d):
    return [d.data(types=FLOATS)], {"alpha": d.maybe(d.choice([0.3, 2.0, -0.5]))}


@makes("Gelu IsInf Shrink")
def _(d):
    return [d.data(types=FLOATS)], {
        "Gelu": {"approximate": d.maybe("tanh")},
        "IsInf": {"detect_negative": d.flag(), "detect_positive": d.flag()},
        "Shrink": {"bias": d.maybe(0.75), "lambd": d.maybe(1.5)},
    }[d.op]


def operands(d, count, types):
    shape, dtype = d.shape(), d.choice(types)
    return [d.tensor(d.narrower(shape), dtype, extreme=0.2) for _ in range(count)]


@makes("Add Sub Mul Equal Greater GreaterOrEqual Less LessOrEqual StringConcat")
def _(d):
    return operands(d, 2, {"Equal": ANY, "StringConcat": [np.object_]}.get(d.op, NUMBERS)), {}


@makes("Div Mod")
def _(d):
    a, b = operands(d, 2, NUMBERS)
    if a.dtype.kind != "f":  # These would kill the runtime's process.
        b[(b == 0) | (b.astype(I64) == -1)] = 3
    fmod = 1 if a.dtype.kind == "f" else d.flag()
    if fmod and a.dtype.kind != "f":  # The runtime would round these to doubles.
        a, b = (np.where(abs(x.astype(F64)) > 2**53, 5, x) for x in (a, b))
    return [a, b], {"fmod": fmod} if d.op == "Mod" else {}


@makes("Pow")
def _(d):
    shape, base = d.shape(), d.choice(COMMON)
    exponent = d.tensor(d.narrower(shape), d.choice(COMMON) if d.opset >= 12 else base)
    return [
        d.tensor(shape, base, extreme=0.2),
        np.asarray(abs(exponent)) if d.chance() else exponent,
    ], {}


@makes("Max Min Sum Mean")
def _(d):
    return operands(d, d.randint(1, 4), NUMBERS if d.op in ("Max", "Min") else FLOATS), {}


@makes("And Or Xor Not")
def _(d):
    return operands(d, 1 if d.op == "Not" else 2, [np.bool_]), {}


@makes("BitwiseAnd BitwiseOr BitwiseXor")
def _(d):
    return operands(d, 2, INTEGERS), {}


@makes("BitShift")
def _(d):
    return operands(d, 2, UNSIGNED), {"direction": d.choice(["LEFT", "RIGHT"])}


@makes("PRelu")
def _(d):
    x = d.data(types=FLOATS)
    return [x, d.tensor(d.narrower(x.shape), x.dtype.type)], {}


@makes("Clip")
def _(d):
    if d.opset < 11:
        return [d.data(types=FLOATS)], {"min": d.maybe(-1.5), "max": d.maybe(d.uniform(-2, 2))}
    x = d.data(types=NUMBERS)
    return [x, *(d.maybe(d.tensor([], x.dtype.type, extreme=0.1)) for _ in range(2))], {}


@makes("Where")
def _(d):
    shape, dtype = d.shape(), d.choice([*COMMON, np.uint8, np.object_])
    return [d.tensor(d.narrower(shape), t) for t in (np.bool_, dtype, dtype)], {}


@makes("Cast BitCast")
def _(d):
    x = d.data()
    to = d.choice([t for t in ANY if d.op == "Cast" or np.dtype(t).itemsize == x.itemsize])
    return [x], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(to))}


@makes("CastLike")
def _(d):
    return [d.data(types=NUMBERS), d.data(types=NUMBERS)], {}
