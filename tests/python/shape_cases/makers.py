"""The kernels' makers, and more for the operators that they leave out or draw too narrowly.

A list of arrays is a sequence, and `Wrapped` is an optional.
"""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

import kernel_cases
from kernel_cases.draw import F32, I32, I64, i64
from kernel_cases.layers import window

MAKERS = dict(kernel_cases.MAKERS)
U8 = np.uint8
WORDS = ["a", "b", "Monday", "c d"]


@dataclass
class Wrapped:
    value: object


def makes(names):
    def register(maker):
        MAKERS.update(dict.fromkeys(names.split(), maker))

    return register


def words(d, shape):
    return np.array(d.choices(WORDS, k=math.prod(shape)), object).reshape(shape)


def floats(d, count):
    return [d.uniform(0.5, 2) for _ in range(count)]


@makes("AveragePool LpPool MaxPool")
def _(d):
    (x,), attributes = kernel_cases.MAKERS[d.op](d)
    return [d.tensor([*x.shape[:2], *d.ints(x.ndim - 2, 1, 6)])], attributes


@makes("PRelu")
def _(d):
    shape = d.shape()
    return [d.tensor(d.narrower(shape)), d.tensor(d.narrower(shape))], {}


@makes("MeanVarianceNormalization")
def _(d):
    return [d.tensor(d.ints(4, 1, 3))], {"axes": d.maybe(d.axes(4))}


@makes("Bernoulli RandomNormalLike RandomUniformLike")
def _(d):
    return [abs(d.tensor(d.shape())) / 3], {"dtype": d.maybe(TensorProto.DOUBLE)}


@makes("RandomNormal RandomUniform")
def _(d):
    return [], {"shape": d.shape(1), "dtype": d.maybe(TensorProto.DOUBLE)}


@makes("Multinomial")
def _(d):
    attributes = {"sample_size": d.maybe(d.randint(1, 4)), "dtype": d.maybe(TensorProto.INT64)}
    return [d.tensor(d.ints(2, 1, 4))], attributes


@makes("QuantizeLinear DequantizeLinear")
def _(d):
    x = d.tensor(d.shape(1), F32 if d.op[0] == "Q" else U8)
    axis = d.since(13, d.maybe(d.axis(x.ndim)))
    shape = [] if axis is None else [x.shape[axis]]
    return [x, np.ones(shape, F32), d.maybe(np.ones(shape, U8))], {"axis": axis}


@makes("DynamicQuantizeLinear")
def _(d):
    d.outputs = 3
    return [d.tensor(d.shape())], {}


@makes("ConvInteger QLinearConv MatMulInteger QLinearMatMul")
def _(d):
    inputs, attributes = MAKERS["Conv" if "Conv" in d.op else "MatMul"](d)
    a, b = (np.ones(x.shape, U8) for x in inputs[:2])
    coding = [np.array(1, F32), np.array(0, U8)]
    return [a, *coding, b, *coding, *coding] if d.op[0] == "Q" else [a, b], attributes


@makes("RotaryEmbedding")
def _(d):
    batch, heads, length = d.ints(3, 1, 3)
    x = d.tensor(d.choice([[batch, heads, length, 4], [batch, length, heads * 4]]))
    positions = d.maybe(np.zeros([batch, length], I64))
    table = d.tensor([batch, length, 2] if positions is None else [5, 2])
    return [x, table, table, positions], {"num_heads": heads, "interleaved": d.flag()}


@makes("Attention")
def _(d):
    inputs, attributes = kernel_cases.MAKERS[d.op](d)
    if d.chance():
        attributes |= {"q_num_heads": inputs[0].shape[1], "kv_num_heads": inputs[1].shape[1]}
        inputs[:3] = [x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1) for x in inputs[:3]]
    d.outputs = d.choice([d.outputs, 4])
    return inputs, attributes


@makes("LinearAttention")
def _(d):
    (batch, length, heads, groups), d.outputs = d.ints(4, 1, 3), 2
    inputs = [d.tensor([batch, length, heads * width]) for width in (2 * groups, 2, 3)]
    attributes = {"q_num_heads": heads * groups, "kv_num_heads": heads, "update_rule": "linear"}
    return [*inputs, d.maybe(d.tensor([batch, heads, 2, 3]))], attributes


@makes("CausalConvWithState")
def _(d):
    (batch, channels, length, kernel), d.outputs = d.ints(4, 1, 3), 2
    state = d.maybe(d.tensor([batch, channels, kernel - 1]))
    return [d.tensor([batch, channels, length]), d.tensor([channels, 1, kernel]), None, state], {}


@makes("DFT")
def _(d):
    x = d.tensor([*d.ints(d.randint(2, 3), 1, 6), d.randint(1, 2)])
    attributes = {"onesided": d.flag(), "inverse": d.flag()}
    axis = d.maybe(d.axis(x.ndim))
    return d.moved(20, [x, d.maybe(i64(d.randint(1, 8)))], attributes, axis=axis)


@makes("STFT")
def _(d):
    length, signal = d.randint(1, 6), d.tensor([d.randint(1, 2), d.randint(4, 9), d.randint(1, 2)])
    frame = d.choice([[d.tensor([length])], [None, i64(length)], [d.tensor([length]), i64(length)]])
    return [signal, i64(d.randint(1, 3)), *frame], {"onesided": d.flag()}


@makes("BlackmanWindow HammingWindow HannWindow")
def _(d):
    attributes = {"periodic": d.flag(), "output_datatype": d.maybe(TensorProto.DOUBLE)}
    return [np.array(d.randint(0, 9), d.choice([I32, I64]))], attributes


@makes("MelWeightMatrix")
def _(d):
    sizes = [i64(d.randint(1, 4)), i64(d.randint(8, 17)), i64(8192)]
    return [*sizes, np.array(0, F32), np.array(2000, F32)], {}


@makes("AffineGrid")
def _(d):
    rank, batch = d.randint(2, 3), d.randint(1, 3)
    sizes = i64([batch, *d.ints(rank + 1, 1, 4)])
    return [d.tensor([batch, rank, rank + 1]), sizes], {"align_corners": d.flag()}


@makes("CenterCropPad")
def _(d):
    x = d.tensor(d.shape(1, 3))
    axes = d.maybe(d.axes(x.ndim))
    return [x, i64(d.ints(len(axes or x.shape), 1, 6))], {"axes": axes}


@makes("Col2Im")
def _(d):
    rank = d.randint(1, 3)
    image, block, strides, dilations = (d.ints(rank, *r) for r in ((4, 6), (1, 2), (1, 2), (1, 2)))
    pads = d.ints(2 * rank, 0, 1)
    stops = math.prod(
        (image[i] + pads[i] + pads[rank + i] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1
        for i in range(rank)
    )
    x = d.tensor([d.randint(1, 2), d.randint(1, 2) * math.prod(block), stops])
    return [x, i64(image), i64(block)], {"strides": strides, "dilations": dilations, "pads": pads}


@makes("DeformConv")
def _(d):
    (batch, depth, filters), kernel, image = d.ints(3, 1, 2), d.ints(2, 1, 2), d.ints(2, 3, 5)
    strides, pads = d.ints(2, 1, 2), d.ints(4, 0, 1)
    stops = [(image[i] + pads[i] + pads[2 + i] - kernel[i]) // strides[i] + 1 for i in range(2)]
    shapes = (
        [batch, depth, *image],
        [filters, depth, *kernel],
        [batch, 2 * math.prod(kernel), *stops],
    )
    return [d.tensor(shape) for shape in shapes], {"strides": strides, "pads": pads}


@makes("MaxUnpool")
def _(d):
    x = d.tensor(d.ints(d.randint(3, 4), 1, 3))
    attributes = window(d, d.ints(x.ndim - 2, 1, 3), dilates=False) | {"auto_pad": None}
    sizes = d.maybe(i64([*x.shape[:2], *d.ints(x.ndim - 2, 9, 11)]))
    return [x, np.zeros(x.shape, I64), sizes], attributes


@makes("MaxRoiPool")
def _(d):
    boxes = np.zeros([d.randint(1, 3), 5], F32)
    return [d.tensor(d.ints(4, 1, 4)), boxes], {"pooled_shape": d.ints(2, 1, 3)}


@makes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(d):
    x, d.outputs = d.tensor(d.ints(d.randint(2, 4), 1, 3)), d.randint(1, 2 if d.op[0] == "S" else 1)
    labels = np.zeros([x.shape[0], *x.shape[2:]], I64)
    attributes = {"reduction": d.choice([None, "none", "none", "sum"]), "ignore_index": d.maybe(1)}
    return [x, labels, d.maybe(d.tensor([x.shape[1]]))], attributes


# Strings.


@makes("RegexFullMatch")
def _(d):
    return [words(d, d.shape())], {"pattern": "a.*"}


@makes("StringNormalizer")
def _(d):
    x = words(d, d.choice([[], [1]]) + d.ints(1, 1, 3))
    return [x], {"stopwords": d.maybe(WORDS[:3]), "is_case_sensitive": 1, "locale": "C"}


@makes("TfIdfVectorizer")
def _(d):
    return [d.tensor(d.shape(1, 2), I64)], {
        "mode": d.choice(["TF", "IDF", "TFIDF"]),
        "min_gram_length": 1,
        "max_gram_length": 1,
        "max_skip_count": 0,
        "ngram_counts": [0],
        "ngram_indexes": d.sample(range(6), 3),
        "pool_int64s": [1, 2, 3],
    }


# Sequences and optionals.


def pieces(d, axis=None, shape=None):
    """Tensors of one shape, but for `axis`."""
    shape = list(d.shape(1) if shape is None else shape)
    found = []
    for _ in range(d.randint(1, 3)):
        if axis is not None:
            shape[axis] = d.choice([shape[axis], d.randint(0, 3)])
        found.append(d.tensor(shape))
    return found


@makes("SequenceEmpty")
def _(d):
    return [], {"dtype": d.maybe(TensorProto.INT64)}


@makes("SequenceConstruct")
def _(d):
    return pieces(d, d.maybe(0)), {}


@makes("SequenceAt SequenceErase SequenceInsert SequenceLength")
def _(d):
    items = pieces(d, d.maybe(0))
    position = i64(d.randrange(-len(items), len(items)))
    return {
        "SequenceAt": [items, position],
        "SequenceErase": [items, d.maybe(position)],
        "SequenceInsert": [items, d.choice([items[0], d.tensor(d.shape())]), d.maybe(position)],
        "SequenceLength": [items],
    }[d.op], {}


@makes("ConcatFromSequence")
def _(d):
    shape, stacks = d.shape(1), d.flag()
    axis = d.axis(len(shape) + (stacks or 0))
    return [pieces(d, None if stacks else axis, shape)], {"axis": axis, "new_axis": stacks}


@makes("SplitToSequence")
def _(d):
    shape, sizes = d.shape(1), d.ints(d.randint(1, 3), 0, 2)
    axis, split = d.axis(len(shape)), d.choice([None, i64(1), i64(d.randint(1, 3)), i64(sizes)])
    if split is not None and split.ndim:
        shape[axis] = sum(sizes)
    return [d.tensor(shape), split], {"axis": axis, "keepdims": d.flag()}


@makes("Optional OptionalGetElement OptionalHasElement")
def _(d):
    value = d.choice([d.tensor(d.shape()), pieces(d)])
    if d.op == "Optional":
        absent = helper.make_tensor_type_proto(TensorProto.FLOAT, d.shape())
        return d.choice([([value], {}), ([], {"type": absent})])
    return [value if d.opset >= 18 and d.chance() else Wrapped(value)], {}


# The domain ai.onnx.ml.


def table(d, features):
    return d.tensor([*d.shape(0, 1), features])


@makes("ArrayFeatureExtractor")
def _(d):
    return [d.tensor(d.shape(1, 3)), np.zeros(d.shape(0, 2), I64)], {}


@makes("Binarizer Normalizer Scaler Imputer")
def _(d):
    return [d.tensor(d.shape(1, 3))], {
        "Binarizer": {"threshold": d.maybe(0.5)},
        "Normalizer": {"norm": d.choice(["MAX", "L1", "L2"])},
        "Scaler": {"offset": [0.5], "scale": [2.0]},
        "Imputer": {"imputed_value_floats": [1.0], "replaced_value_float": 0.0},
    }[d.op]


@makes("CategoryMapper")
def _(d):
    x = d.choice([words(d, d.shape()), d.tensor(d.shape(), I64)])
    return [x], {"cats_strings": WORDS, "cats_int64s": [1, 2, 3, 4]}


@makes("LabelEncoder")
def _(d):
    if d.opset == 1:
        return [d.choice([words(d, d.shape()), d.tensor(d.shape(), I64)])], {
            "classes_strings": WORDS
        }
    values = d.choice([{"values_int64s": [1, 2, 3, 4]}, {"values_floats": floats(d, 4)}])
    return [words(d, d.shape())], {"keys_strings": WORDS, **values}


@makes("OneHotEncoder")
def _(d):
    if d.chance():
        return [words(d, d.shape())], {"cats_strings": WORDS[: d.randint(1, 4)]}
    return [d.tensor(d.shape(), I64)], {"cats_int64s": list(range(d.randint(1, 4)))}


@makes("FeatureVectorizer")
def _(d):
    rows, widths = d.shape(0, 1), d.ints(d.randint(1, 3), 1, 3)
    return [d.tensor([*rows, width]) for width in widths], {"inputdimensions": widths}


def labels(d, count, of_integers):
    return d.choice([{of_integers: list(range(count))}, {"classlabels_strings": WORDS[:count]}])


@makes("LinearClassifier LinearRegressor")
def _(d):
    features, rows = d.ints(2, 1, 3)
    attributes = {"coefficients": floats(d, rows * features), "intercepts": floats(d, rows)}
    if d.op == "LinearRegressor":
        return [table(d, features)], attributes | {"targets": rows}
    d.outputs = 2
    return [table(d, features)], attributes | labels(
        d, max(rows, d.randint(1, 2)), "classlabels_ints"
    )


@makes("SVMClassifier SVMRegressor")
def _(d):
    features, classes = d.randint(1, 3), d.randint(2, 3)
    attributes = {"kernel_type": "LINEAR", "kernel_params": [1.0, 0.0, 1.0], "rho": [0.5]}
    if d.op == "SVMRegressor":
        return [table(d, features)], attributes | {"coefficients": floats(d, features)}
    d.outputs, attributes["coefficients"] = 2, floats(d, classes * features)
    return [table(d, features)], attributes | labels(d, classes, "classlabels_ints")


@makes("TreeEnsembleClassifier TreeEnsembleRegressor")
def _(d):
    count, kind = d.randint(1, 3), "class" if d.op.endswith("Classifier") else "target"
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{kind}_treeids": [0, 0],
        f"{kind}_nodeids": [1, 2],
        f"{kind}_ids": [0, d.randrange(count)],
        f"{kind}_weights": floats(d, 2),
    }
    if kind == "target":
        return [table(d, 2)], attributes | {"n_targets": count}
    d.outputs = 2
    return [table(d, 2)], attributes | labels(d, count, "classlabels_int64s")


@makes("TreeEnsemble")
def _(d):
    return [table(d, 2)], {
        "n_targets": d.randint(1, 3),
        "tree_roots": [0],
        "nodes_featureids": [0],
        "nodes_modes": np.zeros(1, U8),
        "nodes_splits": np.zeros(1, F32),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 0],
        "leaf_weights": np.ones(2, F32),
    }
