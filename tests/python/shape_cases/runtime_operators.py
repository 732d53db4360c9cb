"""Makers for ONNX Runtime's own operators, by domain, name and version."""

import numpy as np
from onnx import TensorProto, helper

from kernel_cases.draw import F32, I32, I64
from kernel_cases.layers import window

U8, I8 = np.uint8, np.int8
MICROSOFT, BLOCKED = "com.microsoft", "com.microsoft.nchwc"
# Those that the CPU provider runs, and those that only other providers do.
WITH_KERNEL, WITHOUT_KERNEL = {}, {}
# A multiple of the block of channels on every processor.
BLOCK = 16


def makes(names, domain=MICROSOFT, version=1, table=WITH_KERNEL):
    def register(maker):
        table.update({(domain, name, version): maker for name in names.split()})
        return maker

    return register


def elsewhere(names):
    return makes(names, table=WITHOUT_KERNEL)


def scale():
    return np.array(0.5, F32)


def quantized(d, shape, dtype):
    """With its scale and its zero point."""
    return [d.tensor(shape, dtype), scale(), np.array(1, dtype)]


def byte_type(d):
    return d.choice([U8, I8])


def last(shape):
    return [shape[0], *shape[2:], shape[1]]


def ones(*shape, dtype=I32):
    return np.ones(shape, dtype)


# Activations and normalizations.


@makes("Gelu QuickGelu")
@makes("MemcpyFromHost MemcpyToHost", "", 17)
def _(d):
    return [d.tensor(d.shape())], {}


@makes("BiasGelu FastGelu")
def _(d):
    shape = d.shape(1)
    bias = d.tensor(shape[-1:])
    return [d.tensor(shape), bias if d.op == "BiasGelu" else d.maybe(bias)], {}


@makes("LayerNormalization", "", 16)
@makes("SimplifiedLayerNormalization", "", 17)
def _(d):
    shape, dtype = d.shape(1), d.choice([F32, np.float16])
    axis, is_simplified = d.axis(len(shape)), d.op.startswith("Simplified")
    d.outputs = d.randint(1, 2 if is_simplified else 3)
    weights = d.tensor(shape[axis:], dtype)
    bias = None if is_simplified else d.maybe(weights)
    return [d.tensor(shape, dtype), weights, bias], {"axis": axis, "epsilon": 1e-5}


@makes("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _(d):
    shape = d.ints(d.randint(2, 3), 1, 4)
    d.outputs = d.choice([1, 4])
    skip, row = d.choice([shape, shape[-2:], [1, *shape[-2:]][-len(shape) :]]), d.tensor(shape[-1:])
    return [d.tensor(shape), d.tensor(skip), row, d.maybe(row)], {"epsilon": 1e-5}


@elsewhere("GroupNorm SkipGroupNorm")
def _(d):
    x, row = d.tensor([*d.ints(3, 1, 4), 4]), d.tensor([4])
    d.outputs = 1 if d.op == "GroupNorm" else 2
    return [x, row, row, None if d.op == "GroupNorm" else x], {"groups": 2, "activation": 1}


@elsewhere("BiasAdd BiasSoftmax BiasSplitGelu")
def _(d):
    x = d.tensor([*d.ints(2, 1, 4), 2 * d.randint(1, 4)])
    attributes = {"is_inner_broadcast": 0, "axis": 2} if d.op == "BiasSoftmax" else {}
    return [x, d.tensor(x.shape[-1:]), x if d.op == "BiasAdd" else None], attributes


# Embeddings.


@makes("EmbedLayerNormalization")
def _(d):
    (batch, tokens, hidden), d.outputs = d.ints(3, 1, 5), d.randint(2, 3)
    ids, table, row = ones(batch, tokens), d.tensor([6, hidden]), d.tensor([hidden])
    segments = d.maybe(ids)
    by_segment = None if segments is None else table
    return [ids, segments, table, table, by_segment, row, row, d.maybe(ids), d.maybe(ids)], {}


@makes("QEmbedLayerNormalization")
def _(d):
    (batch, tokens, hidden), d.outputs = d.ints(3, 1, 5), 2
    ids, table, row = ones(batch, tokens), d.tensor([6, hidden], U8), d.tensor([hidden], U8)
    return [ids, ids, *3 * [table], row, row, ids, *5 * [scale()], *5 * [np.array(1, U8)]], {}


@makes("GatherBlockQuantized")
def _(d):
    shape, bits = [*d.ints(d.randint(1, 2), 2, 4), 16 * d.randint(1, 2)], d.choice([None, 4, 8])
    blocks = [*shape[:-1], shape[-1] // 16 * (1 if bits == 8 else 2)]
    scales = d.tensor(blocks, d.choice([F32, np.float16]))
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": d.choice([-1, len(shape) - 1])}
    return [d.tensor(shape, U8), ones(*d.shape(0, 3), dtype=I64), scales], attributes


def table_of_nibbles(d):
    """For GatherBlockQuantized too, as a constant: numpy's arrays of these cannot be fed."""
    shape = d.ints(3, 2, 4)
    gathered, packed = d.randrange(3), d.randrange(3)
    scales = d.tensor([1 if axis == packed else n for axis, n in enumerate(shape)])
    attributes = {"block_size": 16, "gather_axis": gathered, "quantize_axis": packed}
    table = np.ones(shape, helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    return [table, ones(*d.ints(2, 1, 3), dtype=I64), scales], attributes


# Quantized operators.


@makes("QuantizeLinear DequantizeLinear")
def _(d):
    x, step, zero = quantized(d, d.shape(), d.choice([U8, I8, np.uint16, np.int16]))
    return [x.astype(F32) if d.op == "QuantizeLinear" else x, step, d.maybe(zero)], {}


@makes("QLinearAdd QLinearMul QLinearWhere")
def _(d):
    shape, dtype = d.shape(), byte_type(d)
    a, b = (quantized(d, d.narrower(shape), dtype) for _ in range(2))
    condition = [d.tensor(d.narrower(shape), np.bool_)] if d.op == "QLinearWhere" else []
    return [*condition, *a, *b, *a[1:]], {}


@makes("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")
def _(d):
    x = quantized(d, d.shape(1), byte_type(d))
    return [*x, *x[1:]], {"opset": 13, "axis": -1} if d.op == "QLinearSoftmax" else {}


@makes("QLinearConcat")
def _(d):
    shape, dtype = d.shape(1), byte_type(d)
    axis, inputs = d.axis(len(shape)), [scale(), np.array(1, dtype)]
    for _ in range(d.randint(1, 3)):
        shape[axis] = d.randint(0, 3)
        inputs += quantized(d, shape, dtype)
    return inputs, {"axis": axis}


# Products.


def factors(d):
    batch, (rows, inner, columns) = d.shape(0, 2), d.shape(3, 3)
    a, b = [*d.narrower(batch), rows, inner], [*d.narrower(batch), inner, columns]
    return [inner] if d.chance(0.1) else a, [inner] if d.chance(0.1) else b


def stored(shape, is_transposed, batch_is_inside):
    shape = [*shape[:-2], *shape[:-3:-1]] if is_transposed else shape
    return [shape[-2], *shape[:-2], shape[-1]] if batch_is_inside else shape


@makes("FusedMatMul TransposeMatMul")
@elsewhere("FusedMatMulActivation")
def _(d):
    a, b = factors(d)
    flags = {"transA": d.flag(), "transB": d.flag()}
    if d.op != "TransposeMatMul" and len(a) == len(b) > 2:
        flags |= {"transBatchA": d.flag(), "transBatchB": d.flag()}
    a = stored(a, flags["transA"], flags.get("transBatchA"))
    b = stored(b, flags["transB"], flags.get("transBatchB"))
    activation = "Relu" if d.op.endswith("Activation") else None
    return [d.tensor(a), d.tensor(b)], flags | {"activation": activation}


@makes("DynamicQuantizeMatMul")
def _(d):
    a, b = factors(d)
    return [d.tensor(a), *quantized(d, b, byte_type(d))], {}


@makes("MatMulIntegerToFloat")
def _(d):
    a, b = factors(d)
    return [d.tensor(a, U8), d.tensor(b, byte_type(d)), scale(), scale()], {}


@elsewhere("GemmFastGelu")
def _(d):
    rows, inner, columns = d.ints(3, 1, 5)
    return [d.tensor([2, rows, inner]), d.tensor([inner, columns])], {}


@makes("MatMulNBits")
def _(d):
    blocks, columns, bits = d.randint(1, 2), d.randint(1, 4), d.choice([4, 4, 8])
    a = d.tensor([*d.shape(0, 3), 32 * blocks], d.choice([F32, np.float16]))
    weights = d.tensor([columns, blocks, 4 * bits], U8)
    attributes = {"K": 32 * blocks, "N": columns, "bits": bits, "block_size": 32}
    return [a, weights, d.tensor([columns * blocks], a.dtype)], attributes


@makes("MatMulBnb4")
def _(d):
    columns, turns = d.randint(1, 4), d.flag()
    a = d.tensor([*d.shape(0, 3), columns if turns == 0 else 16])
    attributes = {"K": 16, "N": columns, "block_size": 16, "quant_type": 1, "transB": turns}
    return [a, d.tensor([8 * columns], U8), d.tensor([columns])], attributes


@makes("FusedGemm QGemm")
def _(d):
    (rows, inner, columns), flags = d.shape(3, 3), {"transA": d.flag(), "transB": d.flag()}
    a = stored([rows, inner], flags["transA"], False)
    b = stored([inner, columns], flags["transB"], False)
    if d.op == "FusedGemm":
        bias = d.maybe(d.tensor([columns]))
        return [d.tensor(a), d.tensor(b), bias], flags | {"activation": "Relu"}
    left = quantized(d, a, byte_type(d))
    return [*left, *quantized(d, b, I8), None, *(left[1:] if d.chance() else [])], flags


@makes("DynamicQuantizeLSTM")
def _(d):
    (steps, batch, width, hidden), ways, d.outputs = d.ints(4, 1, 4), d.randint(1, 2), 3
    weights = [d.tensor([ways, rows, 4 * hidden], U8) for rows in (width, hidden)]
    ranges = 2 * [ones(ways, dtype=F32), ones(ways, dtype=U8)]
    direction = "bidirectional" if ways == 2 else d.choice([None, "reverse"])
    inputs = [d.tensor([steps, batch, width]), *weights, *5 * [None], *ranges]
    return inputs, {"hidden_size": hidden, "direction": direction}


@elsewhere("MoE QMoE")
def _(d):
    rows, dtype = d.randint(1, 4), F32 if d.op == "MoE" else U8
    layer = [d.tensor([2, 4, 4], dtype), *([] if d.op == "MoE" else [d.tensor([2, 4])]), None]
    return [d.tensor([1, rows, 4]), d.tensor([rows, 2]), *layer, *layer], {"k": 1}


# Images.


def convolution(d, rank, unit=1):
    batch, groups, depth, filters = d.ints(4, 1, 2)
    kernel = d.ints(rank, 1, 3)
    image = [batch, groups * depth * unit, *d.ints(rank, 4, 7)]
    weights = [groups * filters * unit, depth * unit, *kernel]
    return image, weights, window(d, kernel) | {"group": groups}


@makes("FusedConv")
def _(d):
    image, weights, attributes = convolution(d, d.randint(1, 3))
    return [d.tensor(image), d.tensor(weights)], attributes | {"activation": "Relu"}


@makes("Conv", BLOCKED)
def _(d):
    image, weights, attributes = convolution(d, 2, BLOCK)
    return [np.ones(image, F32), np.ones(weights, F32)], attributes


@elsewhere("NhwcConv NhwcFusedConv")
def _(d):
    image, weights, attributes = convolution(d, 2)
    weights = last(weights) if d.op == "NhwcConv" else weights
    return [d.tensor(last(image), np.float16), d.tensor(weights, np.float16)], attributes


@makes("QLinearConv")
def _(d):
    (image, weights, attributes), is_last = convolution(d, d.randint(1, 3)), d.flag()
    x = quantized(d, last(image) if is_last else image, byte_type(d))
    return [*x, *quantized(d, weights, I8), *x[1:]], attributes | {"channels_last": is_last}


def pooling(d, rank, dilates=True):
    return window(d, d.ints(rank, 1, 3), dilates) | {"ceil_mode": d.flag()}


@makes("NhwcMaxPool")
def _(d):
    rank = d.randint(1, 3)
    return [d.tensor([2, *d.ints(rank, 3, 7), 2], byte_type(d))], pooling(d, rank)


@makes("QLinearAveragePool QLinearGlobalAveragePool")
def _(d):
    rank, is_last = d.randint(1, 3), d.flag()
    image = [*d.ints(2, 1, 2), *d.ints(rank, 3, 7)]
    x = quantized(d, last(image) if is_last else image, byte_type(d))
    attributes = {} if "Global" in d.op else pooling(d, rank, dilates=False)
    return [*x, *x[1:]], attributes | {"channels_last": is_last}


def blocked_image(d):
    return np.ones([d.randint(1, 2), BLOCK, *d.ints(2, 3, 7)], F32)


@makes("MaxPool AveragePool GlobalMaxPool GlobalAveragePool", BLOCKED)
def _(d):
    return [blocked_image(d)], {} if "Global" in d.op else pooling(d, 2, d.op == "MaxPool")


@makes("ReorderInput", BLOCKED)
def _(d):
    image, is_last = [2, 4 * d.randint(1, 5), *d.ints(2, 1, 3)], d.flag()
    return [d.tensor(last(image) if is_last else image)], {"channels_last": is_last}


@makes("ReorderOutput", BLOCKED)
def _(d):
    return [blocked_image(d)], {"channels": BLOCK - d.randint(0, 3), "channels_last": d.flag()}


@makes("Upsample", BLOCKED)
def _(d):
    return [blocked_image(d)], {"scales": [1, 1, *d.ints(2, 1, 3)]}


# Attention.


@makes("Attention")
def _(d):
    batch, tokens, given, heads, width, past = d.ints(6, 1, 4)
    sizes = [heads * width, heads * width, heads * d.choice([width, width, width + 1])]
    has_past = sizes[0] == sizes[2] and d.chance()
    d.outputs = 2 if has_past else d.randint(1, 2)
    inputs = [d.tensor([batch, tokens, given]), d.tensor([given, sum(sizes)])]
    inputs += [d.tensor([sum(sizes)]), None]
    inputs.append(d.tensor([2, batch, heads, past - 1, width]) if has_past else None)
    stated = d.maybe(sizes) if sizes[0] == sizes[2] else sizes
    return inputs, {"num_heads": heads, "qkv_hidden_sizes": stated, "unidirectional": d.flag()}


@makes("QAttention")
def _(d):
    (batch, tokens, given, heads, width, past), d.outputs = d.ints(6, 1, 4), 2
    inputs = [d.tensor([batch, tokens, given], U8), d.tensor([given, 3 * heads * width], I8)]
    inputs += [d.tensor([3 * heads * width]), scale(), scale(), None, None, None]
    return [*inputs, d.maybe(d.tensor([2, batch, heads, past, width]))], {"num_heads": heads}


@makes("MultiHeadAttention")
def _(d):
    batch, tokens, keys, heads, width, past = d.ints(6, 1, 4)
    query, widths = d.tensor([batch, tokens, heads * width]), [width, d.choice([width, 5])]
    if d.chance(0.3):
        return [query, *2 * [d.tensor([batch, heads, keys, width])]], {"num_heads": heads}
    inputs = [query, *(d.tensor([batch, keys, heads * n]) for n in widths), None, None, None]
    d.outputs = d.choice([1, 3, 3])
    if widths[1] == width and d.outputs > 1:
        inputs += 2 * [d.tensor([batch, heads, past - 1, width])]
    return inputs, {"num_heads": heads}


def packed_heads(d):
    """For MultiHeadAttention too, in a form that the CPU provider lacks."""
    batch, tokens, heads, width = d.ints(4, 1, 4)
    return [d.tensor([batch, tokens, heads, 3, width])], {"num_heads": heads}


@makes("DecoderMaskedMultiHeadAttention")
def _(d):
    (batch, heads, width, room), d.outputs = d.ints(4, 2, 4), 3
    token, cache = d.tensor([batch, 1, heads * width]), d.tensor([batch, heads, room, width])
    inputs = [token, token, token, None, None, cache, cache, ones(1)]
    return inputs, {"num_heads": heads, "past_present_share_buffer": 1}


@elsewhere("DecoderMaskedSelfAttention")
def _(d):
    (batch, heads, width, room), d.outputs = d.ints(4, 2, 4), 2
    hidden, cache = heads * width, d.tensor([2, batch, heads, room, width])
    inputs = [d.tensor([batch, 1, hidden]), d.tensor([hidden, 3 * hidden]), d.tensor([3 * hidden])]
    attributes = {"num_heads": heads, "past_present_share_buffer": 1}
    return [*inputs, None, cache, None, ones(1)], attributes


@makes("GroupQueryAttention")
def _(d):
    (batch, tokens, key_heads, group), width = d.ints(4, 1, 2), 8 * d.randint(1, 2)
    heads, past = key_heads * group, d.randint(0, 3) if batch == 1 or tokens == 1 else 0
    total, d.outputs = past + tokens, d.randint(3, 4)
    counts = [heads + 2 * key_heads] if d.chance() else [heads, key_heads, key_heads]
    inputs = [*(d.tensor([batch, tokens, n * width]) for n in counts), None, None][:3]
    # The past may be a buffer with room to spare.
    cache = d.tensor([batch, key_heads, d.choice([past, total + 2]), width])
    inputs += 2 * [cache if past or d.chance() else None]
    inputs += [ones(batch) * (total - 1), np.array(total, I32)]
    scores = 1 if d.outputs == 4 else None
    return inputs, {"num_heads": heads, "kv_num_heads": key_heads, "qk_output": scores}


@makes("RotaryEmbedding")
def _(d):
    batch, tokens, heads = d.ints(3, 1, 4)
    x = d.tensor(d.choice([[batch, tokens, 4 * heads], [batch, heads, tokens, 4]]))
    table = d.tensor([6, 2])
    return [x, ones(batch, tokens, dtype=I64), table, table], {"interleaved": d.flag()}


@elsewhere("LongformerAttention")
def _(d):
    x, weights, bias = d.tensor([d.randint(1, 3), 4, 2]), d.tensor([2, 6]), d.tensor([6])
    mask = ones(*x.shape[:2])
    return [x, weights, bias, mask.astype(F32), weights, bias, mask], {"num_heads": 1, "window": 2}


@elsewhere("RemovePadding")
def _(d):
    x, d.outputs = d.tensor(d.ints(3, 1, 4)), 4
    return [x, ones(len(x))], {}


@elsewhere("RestorePadding")
def _(d):
    return [d.tensor(d.ints(2, 1, 4)), ones(*d.ints(2, 2, 4))], {}


@elsewhere("PackedAttention")
def _(d):
    tokens, hidden = d.ints(2, 1, 4)
    inputs = [d.tensor([tokens, 5]), d.tensor([5, 3 * hidden]), d.tensor([3 * hidden])]
    return [*inputs, ones(2, 2), ones(3)], {"num_heads": 1}


@elsewhere("PackedMultiHeadAttention")
def _(d):
    tokens, heads, width = d.ints(3, 1, 4)
    apart = [d.tensor([tokens, heads * n]) for n in (width, width, 5)]
    inputs = d.choice([apart, [d.tensor([tokens, heads, 3, width]), None, None]])
    return [*inputs, None, ones(2, 2), ones(3)], {"num_heads": heads}


@elsewhere("GemmaRotaryEmbedding")
def _(d):
    q, d.outputs = d.tensor(d.ints(4, 1, 4), np.float16), 2
    return [d.tensor([q.shape[0], *q.shape[2:]]), q, q, q, q], {}


@elsewhere("RelativePositionBias")
def _(d):
    lengths = [np.array(n, I64) for n in d.ints(2, 1, 4)]
    return [d.tensor([8, d.randint(1, 4)]), *lengths], {"max_distance": 16}


@elsewhere("GatedRelativePositionBias")
def _(d):
    batch, tokens, heads = d.ints(3, 1, 4)
    inputs = [d.tensor([batch, tokens, 2 * heads]), d.tensor([2 * heads])]
    inputs += [d.tensor([1, heads, tokens, tokens]), d.tensor([2, 4]), d.tensor([4])]
    return [*inputs, d.tensor([1, heads, 1, 1])], {"num_heads": heads}
