"""The layers of networks."""

import math

import numpy as np

from .draw import (
    COMMON,
    F32,
    F64,
    I32,
    I64,
    i64,
    makes,
)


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
