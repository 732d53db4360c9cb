"""Draws ONNX nodes with constant inputs: odd ranks, empty tensors, negative axes, old opsets.

A maker returns the inputs and the attributes, where None is absent. It need not always be right:
what ONNX Runtime refuses is not compared.
"""

import math
import random

import numpy as np
from onnx import helper

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64
FLOATS = [F32, F32, F32, F64, F16]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = [I64, I64, I32, np.int16, np.int8, *UNSIGNED]
NUMBERS = [*FLOATS, F32, F32, *INTEGERS]
COMMON = [F32, F32, F64, I32, I64]
ANY = [*NUMBERS, np.bool_, np.object_]
# The runtime's process does not survive some empty inputs of these.
DIES_ON_EMPTY = {"LpNormalization", "OneHot", "TopK", "Unique"}
MAKERS = {}


class Draw(random.Random):
    opset = 0
    op = ""
    outputs = 1

    def chance(self, probability=0.5):
        return self.random() < probability

    def maybe(self, value):
        return value if self.chance() else None

    def flag(self):
        return self.choice([None, 0, 1])

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, low=0, high=4):
        sizes = [1, 2, 3, 4, 5] * 5 + ([] if self.op in DIES_ON_EMPTY else [0])
        return self.choices(sizes, k=self.randint(low, high))

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice([1, size, size]) for size in shape[self.randint(0, len(shape)) :]]

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def axis(self, rank):
        return self.signed(self.randrange(rank), rank)

    def axes(self, rank, least=1):
        return [self.signed(a, rank) for a in self.sample(range(rank), self.randint(least, rank))]

    def tensor(self, shape, dtype=F32, extreme=0.0):
        """With probability `extreme`, some elements are at the ends of the type, or NaN."""
        count = math.prod(shape)
        if dtype is np.object_:
            values, ends = self.choices(["", "a", "b c", " é ", "12", "-3"], k=count), [""]
        elif dtype is np.bool_:
            values, ends = self.ints(count, 0, 1), [1]
        elif np.issubdtype(dtype, np.integer):
            info = np.iinfo(dtype)
            values, ends = (
                self.ints(count, max(info.min, -6), 6),
                [info.min, info.max, info.max - 1],
            )
        else:
            values = [
                self.choice([self.uniform(-3, 3), self.randint(-6, 6) / 2]) for _ in range(count)
            ]
            ends = [math.nan, math.inf, -math.inf, -0.0]
        if self.chance(extreme):
            values = [self.choice([*ends, value, value]) for value in values]
        return np.array(values, dtype).reshape(shape)

    def data(self, low=0, high=4, types=ANY):
        return self.tensor(self.shape(low, high), self.choice(types), extreme=0.2)

    def indices(self, shape, size, dtype=I64):
        low = -size if self.opset >= 11 else 0
        return np.array(self.ints(math.prod(shape), low, max(size - 1, 0)), dtype).reshape(shape)

    def moved(self, opset, inputs, attributes, **arguments):
        """Lists of integers that became operands at `opset`."""
        if self.opset < opset:
            return inputs, attributes | arguments
        return inputs + [None if v is None else i64(v) for v in arguments.values()], attributes


def i64(values):
    return np.array(values, I64)


def makes(names):
    def register(maker):
        MAKERS.update(dict.fromkeys(names.split(), maker))

    return register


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


@makes("Reshape")
def _(d):
    x = d.data()
    shape = d.sample([*x.shape, 1], x.ndim + 1)
    shape[d.randrange(len(shape))] = d.choice([-1, -1, 0])
    return [x, i64(shape)], {"allowzero": d.since(14, d.flag())}


@makes("Flatten")
def _(d):
    x = d.data(1)
    return [x], {"axis": d.choice([None, x.ndim, d.axis(x.ndim)])}


@makes("Squeeze")
def _(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.moved(13, [d.tensor(shape)], {}, axes=d.maybe(axes))


@makes("Unsqueeze")
def _(d):
    rank = d.randint(1, 5)
    axes = d.axes(rank)
    return d.moved(13, [d.data(rank - len(axes), rank - len(axes))], {}, axes=axes)


@makes("Shape")
def _(d):
    return [d.data()], {name: d.since(15, d.maybe(d.randint(-6, 6))) for name in ("start", "end")}


@makes("Dropout")
def _(d):
    d.outputs = d.randint(1, 2) if d.opset >= 12 else 1
    return [
        d.data(types=FLOATS),
        d.since(12, np.array(0, F32)),
        d.since(12, np.array(d.chance(0.2))),
    ], {}


@makes("Transpose")
def _(d):
    x = d.tensor(d.ints(2, 60, 90), d.choice(ANY)) if d.chance(0.1) else d.data(1, 5)
    return [x], {"perm": d.maybe(d.sample(range(x.ndim), x.ndim))}


@makes("Expand")
def _(d):
    shape = d.shape()
    return [d.tensor(d.narrower(shape), d.choice(ANY)), i64(d.narrower(shape))], {}


@makes("Tile")
def _(d):
    x = d.data(1, 3)
    return [x, i64(d.choices([0, 1, 1, 1, 2, 2, 3], k=x.ndim))], {}


@makes("Slice")
def _(d):
    x = d.data(1)
    axes = d.axes(x.ndim)
    bounds = [*range(-6, 7), 0, 0, 2**63 - 1, -(2**63), 2**31 - 1, -(2**31)]
    starts, ends = d.choices(bounds, k=len(axes)), d.choices(bounds, k=len(axes))
    steps = d.choices([1, 2, 3, -1, -1, -2, 2**40, -(2**40)], k=len(axes))
    return d.moved(
        10, [x], {}, starts=starts, ends=ends, axes=d.maybe(axes), steps=d.since(10, d.maybe(steps))
    )


@makes("Split")
def _(d):
    shape, d.outputs = d.shape(1), d.randint(1, 3)
    axis, sizes = d.axis(len(shape)), d.maybe(d.ints(d.outputs, 0, 3))
    shape[axis] = sum(sizes) if sizes else d.randint(5, 8)
    attributes = {"axis": axis, "num_outputs": None if sizes else d.since(18, d.outputs)}
    return d.moved(13, [d.tensor(shape, d.choice(ANY))], attributes, split=sizes)


@makes("Concat")
def _(d):
    shape, dtype, parts = d.shape(1), d.choice(ANY), []
    axis = d.axis(len(shape))
    for shape[axis] in d.ints(d.randint(1, 4), 0, 3):
        parts.append(d.tensor(shape, dtype))
    return parts, {"axis": axis}


@makes("DepthToSpace SpaceToDepth")
def _(d):
    (n, c, h, w), block = d.ints(4, 1, 2), d.randint(1, 3)
    if d.op == "SpaceToDepth":
        return [d.tensor([n, c, h * block, w * block])], {"blocksize": block}
    return [d.tensor([n, c * block**2, h, w])], {
        "blocksize": block,
        "mode": d.since(11, d.maybe("CRD")),
    }


@makes("Pad")
def _(d):
    x = d.tensor(d.ints(d.randint(1, 3), 2, 5), d.choice(COMMON))
    axes = d.since(18, d.maybe(d.axes(x.ndim)))
    pads = d.choices([-1, 0, 0, 1, 1, 2, 3], k=2 * len(axes or x.shape))
    mode = d.choice([None, "edge", "reflect", d.since(19, "wrap")])
    if d.opset < 11:
        return [x], {"pads": pads, "mode": mode, "value": d.maybe(1.5)}
    return [x, i64(pads), d.maybe(d.tensor([], x.dtype.type)), axes and i64(axes)], {"mode": mode}


@makes("Trilu")
def _(d):
    return [d.data(2, types=COMMON), d.maybe(i64(d.randint(-6, 6)))], {"upper": d.flag()}


@makes("ReverseSequence")
def _(d):
    x, batch = d.data(2), d.randint(0, 1)
    # The runtime leaves a sequence of length 0 unwritten.
    lengths = d.ints(x.shape[batch], 1, max(x.shape[1 - batch], 1))
    return [x, i64(lengths)], {"batch_axis": batch, "time_axis": 1 - batch}


@makes("Gather")
def _(d):
    # Of a slice of strings, the runtime copies only the first.
    x = d.data(1, types=NUMBERS) if d.chance(0.9) else d.data(1, 1, [np.object_])
    axis = d.axis(x.ndim)
    return [x, d.indices(d.shape(0, 2), x.shape[axis], d.choice([I32, I64]))], {"axis": axis}


@makes("Compress")
def _(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    return [x, d.tensor([d.randint(0, x.size if axis is None else x.shape[axis])], np.bool_)], {
        "axis": axis
    }


def reduction(d):
    return d.choice(
        [None, d.since(16, d.choice(["add", "mul"])), d.since(18, d.choice(["min", "max"]))]
    )


@makes("GatherElements Scatter ScatterElements")
def _(d):
    x = d.data(1, 3, types=COMMON)
    axis = d.axis(x.ndim)
    indices = d.indices([d.randint(min(size, 1), size) for size in x.shape], x.shape[axis])
    if d.op == "GatherElements":
        return [x, indices], {"axis": axis}
    return [x, indices, d.tensor(indices.shape, x.dtype.type)], {
        "axis": axis,
        "reduction": reduction(d),
    }


@makes("GatherND ScatterND")
def _(d):
    x = d.tensor(d.ints(d.randint(1, 4), 1, 4), d.choice(COMMON))
    batch = d.randrange(x.ndim) if d.op == "GatherND" and d.opset >= 12 else 0
    end, shape = d.randint(batch + 1, x.ndim), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.indices(shape, size) for size in x.shape[batch:end]], axis=-1)
    if d.op == "GatherND":
        return [x, indices], {"batch_dims": batch or None}
    return [x, indices, d.tensor([*shape, *x.shape[end:]], x.dtype.type)], {
        "reduction": reduction(d)
    }


@makes("TensorScatter")
def _(d):
    batch, heads, length, width = d.ints(4, 1, 4)
    update = d.tensor([batch, heads, d.randint(1, length), width])
    inputs = [d.tensor([batch, heads, length, width]), update, d.maybe(i64(d.ints(batch, 0, 2)))]
    return inputs, {"mode": d.maybe("circular")}


@makes("ConstantOfShape")
def _(d):
    return [i64(d.shape())], {"value": d.maybe(d.tensor([1], d.choice(NUMBERS), extreme=0.3))}


@makes("Range")
def _(d):
    dtype = d.choice(COMMON)
    step = d.choice([1, 2, -1, -3, *([0.1, -0.3, 0.25] if dtype in FLOATS else [])])
    return [d.tensor([], dtype), d.tensor([], dtype), np.array(step, dtype)], {}


@makes("EyeLike")
def _(d):
    return [d.data(2, 2, COMMON)], {"k": d.maybe(d.randint(-4, 4)), "dtype": d.choice([None, 1, 7])}


@makes("OneHot")
def _(d):
    indices = d.tensor(d.shape(1, 3), I64).astype(d.choice([I64, F32]))
    inputs = [
        indices,
        np.array(d.randint(1, 5), indices.dtype),
        d.tensor([2], d.choice([F32, I64])),
    ]
    return inputs, {"axis": d.maybe(d.axis(indices.ndim + 1))}


@makes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _(d):
    types = [F32, F64] if d.op.startswith(("ReduceL2", "ReduceLog")) else COMMON
    x, opset = d.data(types=types), 13 if d.op == "ReduceSum" else 18
    attributes = {"keepdims": d.flag(), "noop_with_empty_axes": d.since(opset, d.flag())}
    return d.moved(opset, [x], attributes, axes=d.axes(x.ndim, least=0) or None)


@makes("ArgMax ArgMin")
def _(d):
    x = d.data(1, types=COMMON)
    return [x], {
        "axis": d.maybe(d.axis(x.ndim)),
        "keepdims": d.flag(),
        "select_last_index": d.since(12, d.flag()),
    }


@makes("CumSum CumProd")
def _(d):
    x = d.data(1, types=COMMON)
    return [x, i64(d.axis(x.ndim))], {"exclusive": d.flag(), "reverse": d.flag()}


@makes("TopK")
def _(d):
    x, d.outputs = d.data(1, types=COMMON), 2
    axis = d.axis(x.ndim)
    k = d.randint(0, x.shape[axis])
    attributes = {"axis": axis, "largest": d.since(11, d.flag()), "sorted": d.since(11, d.flag())}
    return d.moved(10, [x], attributes, k=[k] if d.opset >= 10 else k)


@makes("Unique")
def _(d):
    x, d.outputs = d.data(1, 3, [F32, I64, np.int8, np.object_]), d.randint(1, 4)
    return [x], {"axis": d.maybe(d.axis(x.ndim)), "sorted": d.flag()}


@makes("NonMaxSuppression")
def _(d):
    batch, classes, count = d.ints(3, 1, 4)
    inputs = [
        abs(d.tensor([batch, count, 4])),
        d.tensor([batch, classes, count]),
        i64([d.randint(0, 4)]),
    ]
    inputs += [d.maybe(np.array([value], F32)) for value in (d.random() / 2, 0.5)]
    return inputs, {"center_point_box": d.flag()}


@makes("StringSplit")
def _(d):
    d.outputs = 2
    return [d.data(types=[np.object_])], {
        "delimiter": d.choice([None, " ", "2"]),
        "maxsplit": d.maybe(d.randint(0, 2)),
    }


@makes("MatMul")
def _(d):
    (m, k, n), batch, dtype = d.shape(3, 3), d.shape(0, 2), d.choice(COMMON)
    if d.chance(0.1):
        batch, k, n, dtype = [], 70, 20, I64
    a = [k] if d.chance(0.2) else [*d.narrower(batch), m, k]
    b = [k] if d.chance(0.2) else [*d.narrower(batch), k, n]
    return [d.tensor(a, dtype, extreme=0.1), d.tensor(b, dtype)], {}


@makes("Gemm")
def _(d):
    (m, k, n), flip_a, flip_b = d.shape(3, 3), d.flag(), d.flag()
    bias = d.tensor(d.narrower([m, n]), extreme=0.2)
    inputs = [d.tensor([k, m] if flip_a else [m, k]), d.tensor([n, k] if flip_b else [k, n])]
    attributes = {
        "transA": flip_a,
        "transB": flip_b,
        "alpha": d.maybe(0.3),
        "beta": d.choice([None, 0.0, -2.0]),
    }
    return [*inputs, bias if d.opset < 11 else d.maybe(bias)], attributes


@makes("Einsum")
def _(d):
    sizes, dots, dtype = (
        dict(zip("abcD", d.ints(4, 1, 3), strict=True)),
        d.ints(d.randint(0, 2), 1, 3),
        d.choice(COMMON),
    )
    terms = ["".join(d.choices("abcD", k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    letters, ellipsis = sorted(set("".join(terms))), "..." if dots else ""
    result = "".join(d.sample(letters, d.randint(0, len(letters))))
    equation = ", ".join(ellipsis + term for term in terms) + d.choice(
        ["", f"->{result}{ellipsis}"]
    )
    return [d.tensor(dots + [sizes[c] for c in term], dtype) for term in terms], {
        "equation": equation
    }


@makes("Det")
def _(d):
    return [d.tensor(d.shape(0, 2) + 2 * d.ints(1, 1, 4))], {}


@makes("Softmax LogSoftmax Hardmax LpNormalization")
def _(d):
    x = d.data(2, types=[F32, F32, F64])
    return [x], {"axis": d.maybe(d.axis(x.ndim)), "p": d.maybe(1) if d.op[1] == "p" else None}


@makes("LayerNormalization RMSNormalization")
def _(d):
    x, is_layer = d.tensor(d.ints(d.randint(1, 3), 3, 5)), d.op[0] == "L"
    axis, d.outputs = d.axis(x.ndim), d.randint(1, 3) if is_layer else 1
    scale, bias = (d.tensor(d.narrower(x.shape[axis:])) for _ in range(2))
    return [x, scale, d.maybe(bias) if is_layer else None], {"axis": axis, "epsilon": d.maybe(0.1)}


@makes("BatchNormalization InstanceNormalization")
def _(d):
    x = d.tensor(d.ints(d.randint(2, 4), 2, 4))
    inputs, training = [x, *(d.tensor([x.shape[1]]) for _ in range(3))], d.since(14, d.flag())
    if d.op[0] == "I":
        return inputs[:3], {"epsilon": 0.1}
    d.outputs = 3 if training else 1
    return [*inputs, abs(d.tensor([x.shape[1]]))], {"epsilon": 0.1, "training_mode": training}


@makes("GroupNormalization")
def _(d):
    groups, size = d.ints(2, 1, 3)
    weights = [d.tensor([groups * size if d.opset >= 21 else groups]) for _ in range(2)]
    return [d.tensor([2, groups * size, 5]), *weights], {"num_groups": groups, "epsilon": 0.1}


@makes("LRN")
def _(d):
    return [d.tensor(d.ints(4, 1, 4))], {
        "size": d.choice([1, 3, 5]),
        "alpha": d.maybe(0.5),
        "beta": d.maybe(0.5),
    }


def window(d, kernel, dilates=True):
    rank, auto_pad = len(kernel), d.maybe(d.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))
    return {
        "kernel_shape": kernel,
        "strides": d.maybe(d.ints(rank, 1, 3)),
        "dilations": d.maybe(d.ints(rank, 1, 2)) if dilates else None,
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe([d.randrange(size) for size in 2 * kernel]),
    }


@makes("Conv ConvTranspose")
def _(d):
    rank, (batch, groups, depth, filters) = d.randint(1, 3), d.ints(4, 1, 2)
    kernel, image = d.ints(rank, 1, 3), d.ints(rank, 2, 6)
    attributes = window(d, kernel) | {"group": groups}
    weight = [groups * filters, depth] if d.op == "Conv" else [groups * depth, filters]
    if d.op == "ConvTranspose" and (strides := attributes["strides"]):
        attributes["output_padding"] = d.maybe([d.randrange(stride) for stride in strides])
        if d.chance(0.3):
            attributes["output_shape"] = [
                s * n - d.randint(0, 1) for s, n in zip(strides, image, strict=True)
            ]
    return [
        d.tensor([batch, groups * depth, *image]),
        d.tensor(weight + kernel),
        d.maybe(d.tensor([groups * filters])),
    ], attributes


@makes("AveragePool LpPool MaxPool")
def _(d):
    rank = d.randint(1, 3)
    dilations, ceil_mode = {"AveragePool": (19, 10), "LpPool": (18, 18), "MaxPool": (10, 10)}[d.op]
    attributes = window(d, d.ints(rank, 1, 3), d.opset >= dilations)
    attributes["ceil_mode"] = d.since(ceil_mode, d.flag())
    if d.op == "MaxPool" and d.opset >= 8:
        d.outputs, attributes["storage_order"] = d.randint(1, 2), d.flag()
    elif d.op == "AveragePool":
        attributes["count_include_pad"] = d.flag()
    elif d.op == "LpPool":
        attributes["p"] = d.maybe(d.randint(1, 3))
    return [d.tensor(d.ints(2, 1, 2) + d.ints(rank, 3, 7))], attributes


@makes("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _(d):
    return [d.tensor(d.ints(d.randint(3, 5), 1, 3))], {}


@makes("MaxUnpool")
def _(d):
    x = d.tensor([1, 2, 2, 3])
    return [x, i64(d.sample(range(48), x.size)).reshape(x.shape)], {
        "kernel_shape": [2, 2],
        "strides": [2, 2],
    }


@makes("Col2Im")
def _(d):
    image, block, strides = d.ints(2, 3, 5), d.ints(2, 1, 3), d.ints(2, 1, 2)
    stops = math.prod((n + 1 - k) // s + 1 for n, k, s in zip(image, block, strides, strict=True))
    return [d.tensor([2, 2 * math.prod(block), stops]), i64(image), i64(block)], {
        "strides": strides,
        "pads": [1, 0, 0, 1],
    }


@makes("Resize Upsample")
def _(d):
    lead, image = d.choice([[], [1, 2]]), d.ints(2, 1, 7)
    x, mode = d.tensor(lead + image), d.choice(["nearest", "linear", d.since(11, "cubic")])
    choices = [1, 2, 3, 1.5, 2.3] + ([0.5, 0.6, 0.75] if d.op == "Resize" else [])
    scales = np.array([1] * len(lead) + d.choices(choices, k=2), F32)
    if d.opset < 11:
        return (
            ([x, scales], {"mode": mode})
            if d.opset >= 9
            else ([x], {"mode": mode, "scales": scales.tolist()})
        )
    transformation = d.choice(
        [
            *(
                "half_pixel",
                "asymmetric",
                "pytorch_half_pixel",
                "align_corners",
                "tf_crop_and_resize",
            ),
            "tf_half_pixel_for_nn" if d.opset < 13 else d.since(19, "half_pixel_symmetric"),
        ]
    )
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": transformation,
        "nearest_mode": d.choice([None, "round_prefer_ceil", "floor", "ceil"]),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "extrapolation_value": d.maybe(9.0),
        "antialias": d.since(18, d.flag()) if mode in ("linear", "cubic") else None,
    }
    roi = np.array(
        [0] * len(lead) + [d.uniform(-0.2, 0.4), 0.25] + [1] * len(lead) + [0.9, 1.2], F32
    )
    if d.chance():
        return [x, roi, scales], attributes
    sizes = lead + d.ints(2, 1, 9)
    if d.opset >= 18 and transformation != "tf_crop_and_resize" and d.chance():
        sizes, attributes["axes"] = sizes[-2:], [x.ndim - 1, x.ndim - 2]
        attributes["keep_aspect_ratio_policy"] = d.choice([None, "not_larger", "not_smaller"])
    return [x, roi, np.zeros(0, F32) if d.opset < 13 else None, i64(sizes)], attributes


@makes("GridSample")
def _(d):
    rank = d.randint(2, 3) if d.opset >= 20 else 2
    mode = d.choice(["linear", "cubic"])
    return [d.tensor([2, 2, *d.ints(rank, 2, 4)]), d.tensor([2, *d.ints(rank, 1, 3), rank]) / 2], {
        "mode": d.choice([None, "nearest", mode if d.opset >= 20 else "bi" + mode]),
        "padding_mode": d.choice([None, "border", "reflection"]),
        "align_corners": d.flag(),
    }


@makes("RoiAlign")
def _(d):
    corners = d.tensor([3, 2])
    boxes = np.concatenate([corners, corners + abs(d.tensor([3, 2])) + 0.5], axis=1)
    return [d.tensor([2, 2, 4, 5]), boxes, i64(d.ints(3, 0, 1))], {
        "output_height": d.randint(1, 3),
        "output_width": d.maybe(2),
        "sampling_ratio": d.maybe(2),
        "spatial_scale": d.maybe(1.5),
        "coordinate_transformation_mode": d.since(16, d.maybe("output_half_pixel")),
    }


@makes("RNN GRU LSTM")
def _(d):
    (steps, batch, features, units), gates = d.ints(4, 1, 3), {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op]
    direction = d.choice([None, "reverse", "bidirectional"])
    ways, d.outputs = 2 if direction == "bidirectional" else 1, 3 if d.op == "LSTM" else 2
    inputs = [
        d.tensor([steps, batch, features]),
        *(d.tensor([ways, gates * units, n]) / 4 for n in (features, units)),
    ]
    optional = [
        d.tensor([ways, 2 * gates * units]),
        np.array(d.ints(batch, 1, steps), I32),
        d.tensor([ways, batch, units]),
    ]
    if d.op == "LSTM":
        optional += [d.tensor([ways, batch, units]), d.tensor([ways, 3 * units])]
    return inputs + [d.maybe(operand) for operand in optional], {
        "direction": direction,
        "hidden_size": units,
        "linear_before_reset": d.flag() if d.op == "GRU" else None,
    }


@makes("DFT")
def _(d):
    x = d.tensor([2, *d.ints(d.randint(1, 2), 2, 6), d.randint(1, 2)])
    axis, attributes = (
        d.maybe(d.randint(1, x.ndim - 2)),
        {"onesided": d.flag()},
    )
    return d.moved(20, [x, d.maybe(i64(d.randint(2, 8)))], attributes, axis=axis)


@makes("STFT")
def _(d):
    length = d.randint(2, 6)
    return [d.tensor([2, 9, 1]), i64(d.randint(1, 3)), d.maybe(d.tensor([length])), i64(length)], {
        "onesided": d.flag()
    }


@makes("HannWindow BlackmanWindow")
def _(d):
    return [i64(d.randint(2, 9))], {"periodic": d.flag()}


@makes("CenterCropPad")
def _(d):
    x = d.tensor(d.ints(d.randint(1, 3), 1, 5))
    return [x, i64(d.ints(x.ndim, 1, 6))], {}


@makes("Attention")
def _(d):
    batch, heads, queries, keys = d.ints(4, 1, 3)
    inputs = [
        d.tensor([batch, heads * d.randint(1, 2), queries, 2]),
        *(d.tensor([batch, heads, keys, 2]) for _ in range(2)),
    ]
    past = d.choice([0, 0, 2])
    inputs.append(d.maybe(d.tensor([queries, past + keys], d.choice([F32, np.bool_]))))
    if past:
        inputs, d.outputs = inputs + [d.tensor([batch, heads, past, 2]) for _ in range(2)], 3
    elif d.opset >= 24 and d.chance(0.3):
        inputs += [None, None, i64(d.ints(batch, 1, keys))]
    return inputs, {
        "is_causal": d.flag(),
        "scale": d.maybe(0.3),
        "softcap": d.choice([None, None, None, 2.0]),
    }
