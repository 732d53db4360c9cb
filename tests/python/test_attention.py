"""`fuse-attention` keeps the results of the forms that exporters write, on all that they take."""

import itertools
import re
from collections import Counter

import numpy as np
import onnx
import pytest

import judge
from command import tenon

LOWEST = np.finfo(np.float32).min
FLOATS = {"zero": 0, "half": 0.5, "four": 4, "minus": -0.5, "never": -np.inf, "lowest": LOWEST}
FLOATS |= {"huge": -1e9, "large": -1e4, "seven": 6.9282}
WEIGHTS = {"wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "per_head": (4, 1, 1), "gain": (8,)}


def model_of(inputs, body, outputs):
    """A list of integers in `body` stands for a constant."""
    constants = {name: np.float32(value) for name, value in FLOATS.items()}
    random = np.random.default_rng(0)
    constants |= {name: random.normal(size=s).astype(np.float32) for name, s in WEIGHTS.items()}

    def named(match):
        name = f"ints{len(constants)}"
        constants[name] = np.array(match[1].split(","), np.int64)
        return name

    body = re.sub(r"(?<= )\[([-\d, ]+)\]", named, body)
    header = '<ir_version: 11, opset_import: ["": 23]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in constants.items()
        if name in used
    )
    return model


def feeds_for(model):
    """Each named size is 3, and then any two of them are 0, 1 or 3."""
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    names = sorted({d.dim_param for t in types.values() for d in t.shape.dim} - {""})
    choices = {
        frozenset((name, size) for name, size in zip(pair, sizes, strict=True) if size != 3)
        for pair in itertools.combinations_with_replacement(names, 2)
        for sizes in itertools.product((0, 1, 3), repeat=2)
    }
    random = np.random.default_rng(1)

    def draw(tensor, sizes):
        shape = [d.dim_value or sizes.get(d.dim_param, 3) for d in tensor.shape.dim]
        if tensor.elem_type != onnx.TensorProto.BOOL:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            return random.normal(size=shape).astype(dtype)
        mask = random.random(shape) < 0.6
        mask[:1] = False  # these queries see no key
        return mask

    for choice in sorted(choices, key=sorted) or [()]:
        yield {name: draw(tensor, dict(sorted(choice))) for name, tensor in types.items()}


def fuse(tmp_path, inputs, body, outputs="float[?,?,?,?] y", options="", tolerance=1e-4):
    """Checks the results, and returns the operators of the fused model and the messages."""
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = model_of(inputs, body, outputs)
    onnx.save(model, source)
    run = tenon("opt", source, "-o", result, "--passes", f"fuse-attention{options},default")
    original = judge.session(source)
    feeds = [feed for feed in feeds_for(model) if not judge.failure(original.run, None, feed)]
    assert judge.verdict(source, result, feeds, tolerance) == "ok"
    return Counter(node.op_type for node in onnx.load(result).graph.node), run.stderr


def heads(source, count=4, width=2):
    return f"""{source}_split = Reshape({source}, [0, 0, {count}, {width}])
        {source}h = Transpose<perm=[0,2,1,3]>({source}_split) """


def repeated(x):
    return f"""{x}_one = Unsqueeze({x}, [2])  {x}_two = Expand({x}_one, [1, 1, 2, 1, 1])
        {x}_b = Shape<end=1>({x})  {x}_rest = Shape<start=2>({x})
        {x}_to = Concat<axis=0>({x}_b, [4], {x}_rest)
        {x}r = Reshape<allowzero=1>({x}_two, {x}_to) """


def scores(q="q", k="k"):
    return f"kt = Transpose<perm=[0,1,3,2]>({k})  s = MatMul({q}, kt) "


def mix(of, v="v", guard=False):
    if guard:
        return f"p = Softmax({of})  n = IsNaN(p)  z = Where(n, zero, p)  y = MatMul(z, {v})"
    return f"p = Softmax({of})  y = MatMul(p, {v})"


QKV = "float[b,4,s,2] q, float[bk,4,t,2] k, float[bv,4,tv,6] v"
SEEN = "bool[bm,1,sm,tm] seen"
HIDE = "m = Where(seen, zero, never)  a = Add(s, m) "
PROJECTED = "".join(f"{n} = MatMul(x, w{n}) {heads(n)}" for n in "qkv") + scores("qh", "kh")
TOKENS = f"float[b,s,8] x, {SEEN}"

ATTENTIONS = {
    "plain": (QKV, scores() + mix("s")),
    "scales everywhere": (
        QKV,
        f"""a = Mul(half, q)  c = Div(k, four) {scores("a", "c")} d = Mul(s, four) {mix("d")}""",
    ),
    "negative scale": (QKV, f"{scores()} d = Mul(s, minus) {mix('d')}"),
    "scale for each head": (QKV, f"{scores()} d = Mul(s, per_head) {mix('d')}"),
    "scale from a size": (
        "float[2,4,s,d] q, float[2,4,s,d] k, float[2,4,s,e] v",
        f"""{scores()} n = Shape<start=3>(q)  o = Max(n, [1])  f = Cast<to=1>(o)  r = Sqrt(f)
        a = Div(s, r) {mix("a")}""",
    ),
    "infinite mask": (f"{QKV}, {SEEN}", scores() + HIDE + mix("a")),
    "guarded softmax": (f"{QKV}, {SEEN}", scores() + HIDE + mix("a", guard=True)),
    "guarded and packed": (TOKENS, PROJECTED + HIDE + mix("a", "vh", guard=True)),
    "blind rows zeroed": (
        TOKENS,
        f"""{PROJECTED} {HIDE} top = ReduceMax(m, [3])  blind = Equal(top, never)
        p = Softmax(a)  z = Where(blind, zero, p)  y = MatMul(z, vh)""",
    ),
    "bias, lowest mask, then scale": (
        f"{QKV}, float[t] bias, bool[bm,1,1,tm] seen",
        f"""{scores()} m = Where(seen, zero, lowest)  a = Sub(s, bias)  c = Add(m, a)
        d = Mul(c, half) {mix("d")}""",
    ),
    "masked_fill": (TOKENS, f"{PROJECTED} a = Where(seen, s, huge) {mix('a', 'vh')}"),
    "masked_fill, mask and floor": (
        f"{TOKENS}, bool[s,s] hidden",
        f"""{PROJECTED} a = Where(hidden, lowest, s)  m = Where(seen, zero, lowest)  c = Add(a, m)
        d = Max(c, lowest) {mix("d", "vh")}""",
    ),
    "grouped heads and a cache": (
        """float[b,4,s,2] q, float[b,2,s,2] k, float[b,2,s,2] v, float[b,2,past,2] pk,
        float[b,2,past,2] pv, bool[b,1,1,tm] seen""",
        f"""ka = Concat<axis=2>(pk, k)  va = Concat<axis=2>(pv, v) {repeated("ka")} {repeated("va")}
        {scores("q", "kar")} {HIDE} {mix("a", "var", guard=True)}""",
    ),
    "grouped and packed": (
        f"float[b,s,8] q, float[b,t,4] k, float[b,t,4] v, {SEEN}",
        f"""{heads("q")} {heads("k", 2)} {heads("v", 2)} {repeated("kh")} {repeated("vh")}
        {scores("qh", "khr")} {HIDE} {mix("a", "vhr", guard=True)}""",
    ),
    "one key head, a mask for each head": (
        "float[b,4,s,2] q, float[b,1,t,2] k, float[b,1,t,2] v, float[4,s,t] m",
        f"{scores()} a = Add(s, m) {mix('a')}",
    ),
    "keys first": (
        "float[b,4,2,s] q, float[b,4,t,2] k, float[b,4,6,t] v, float[t,1] m",
        "s = MatMul(k, q)  a = Add(s, m)  p = Softmax<axis=2>(a)  y = MatMul(v, p)",
    ),
    "einsum": (
        "float[2,3,4,2] q, float[2,5,4,2] k, float[2,5,4,6] v",
        """s = Einsum<equation="bqhd,bkhd->bhqk">(q, k)  p = Softmax(s)
        y = Einsum<equation="bhqk,bkhd->bqhd">(p, v)""",
    ),
    "three axes": (
        "float[b,s,2] q, float[bk,2,t] k, float[t,6] v, bool[bm,1,tm] seen",
        f"s = MatMul(q, k) {HIDE} {mix('a', guard=True)}",
        "float[?,?,?] y",
    ),
    "five axes": (
        "float[b,2,2,s,2] q, float[b,2,1,2,t] k, float[b,2,1,t,6] v, bool[sm,tm] seen",
        f"s = MatMul(q, k) {HIDE} {mix('a', guard=True)}",
        "float[?,?,?,?,?] y",
    ),
    "a mask for each window": (
        "float[6,4,3,2] q, float[6,4,3,2] k, float[6,4,3,2] v, float[4,3,3] m, float[2,1,3,3] w",
        f"""{scores()} a = Add(s, m)  c = Reshape(a, [3, 2, 4, 3, 3])  d = Add(c, w)
        e = Reshape(d, [6, 4, 3, 3]) {mix("e")}""",
    ),
    "heads split off the scores": (
        "float[8,3,2] q, float[1,2,5] k, float[2,4,5,6] v, float[8,1,5] m, float[2,1,3,5] w",
        f"s = MatMul(q, k)  a = Add(s, m)  c = Reshape(a, [2, 4, 3, 5])  d = Add(c, w) {mix('d')}",
    ),
    "weights read early": (
        "float[2,4,s,2] q, float[2,4,5,2] k, float[1,4,5,6] v",
        f"{scores()} p = Softmax(s)  w = Neg(p)  y = MatMul(p, v)",
        "float[?,?,?,?] y, float[?,?,?,?] w",
    ),
}


# Nothing bounds their scores or their terms.
UNPROVED = {
    "bias, lowest mask, then scale",
    "masked_fill",
    "masked_fill, mask and floor",
    "a mask for each window",
    "heads split off the scores",
}


@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_is_fused(tmp_path, case):
    operators, messages = fuse(tmp_path, *ATTENTIONS[case])
    if case in UNPROVED:
        assert (operators["Attention"], "[unproved-scores]" in messages) == (0, True)
        operators, _ = fuse(tmp_path, *ATTENTIONS[case], options="{moderate-scores=true}")
    assert (operators["Attention"], operators["Softmax"]) == (1, 0)


@pytest.mark.parametrize("fill", ["never", "lowest_half"])
def test_float16_with_a_wider_softmax(tmp_path, fill):
    inputs = f"{QKV.replace('float', 'float16')}, bool[b,1,s,t] seen"
    body = f"""lowest_half = Constant<value_float=-65504.0>()  wide = Where(seen, zero, {fill})
        m = Cast<to=10>(wide) {scores()} a = Add(s, m)  c = Cast<to=1>(a)  p = Softmax(c)
        h = Cast<to=10>(p)  y = MatMul(h, v)"""
    operators, _ = fuse(
        tmp_path, inputs, body, "float16[?,?,?,?] y", tolerance=judge.FLOAT16_TOLERANCE
    )
    assert operators["Attention"] == 1


def test_repeated_heads_are_not_copied(tmp_path):
    inputs = "float[2,4,3,2] q, float[2,2,5,2] k, float[2,2,5,2] v"
    body = f"{repeated('k')} {repeated('v')} {scores('q', 'kr')} {mix('s', 'vr')}"
    assert fuse(tmp_path, inputs, body)[0] == {"Attention": 1}


def test_onnx_infers_the_width_of_padded_heads(tmp_path):
    fuse(tmp_path, "float[b,s,8] x", PROJECTED + mix("s", "vh"))
    model = onnx.load(tmp_path / "out.onnx")
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model).graph
    (name,) = (node.output[0] for node in graph.node if node.op_type == "Attention")
    (result,) = (value for value in graph.value_info if value.name == name)
    assert result.type.tensor_type.shape.dim[2].dim_value == 8


def test_the_guard_hides_no_nan_of_the_values(tmp_path):
    fuse(tmp_path, *ATTENTIONS["guarded softmax"])
    feed = next(feeds_for(onnx.load(tmp_path / "in.onnx")))
    feed["v"][:, 0, 0, 0] = feed["q"][:, 1, 0, 0] = np.nan
    assert judge.verdict(tmp_path / "in.onnx", tmp_path / "out.onnx", [feed]) == "ok"


@pytest.mark.parametrize("fill", ["never", "large"])
def test_replacing_unknown_scores_needs_the_option(tmp_path, fill):
    case = f"{QKV}, {SEEN}", f"{scores()} a = Where(seen, s, {fill}) {mix('a')}"
    operators, messages = fuse(tmp_path, *case)
    assert operators["Attention"] == 0
    assert "fuse-attention{moderate-scores=true} [unproved-scores]" in messages
    assert fuse(tmp_path, *case, options="{moderate-scores=true}")[0]["Attention"] == 1


@pytest.mark.parametrize("rows", [1, 4])
def test_rows_zeroed_before_a_regrouping(tmp_path, rows):
    inputs = f"float[2,{rows},8] q, float[2,8,5] k, float[2,2,5,8] v, bool[2,{rows},1] blind"
    body = """s = MatMul(q, k)  p = Softmax(s)  z = Where(blind, zero, p)  r = Unsqueeze(z, [1])
        y = MatMul(r, v)"""
    assert fuse(tmp_path, inputs, body)[0]["Attention"] == 0


def test_more_heads_than_are_grouped(tmp_path):
    inputs = "float[1,2048,1,2] q, float[1,2,3,2] k, float[1,2,3,2] v"
    body = "".join(
        f"""{x}1 = Unsqueeze({x}, [2])  {x}2 = Expand({x}1, [1, 2, 1024, 3, 2])
        {x}r = Reshape({x}2, [1, 2048, 3, 2]) """
        for x in "kv"
    )
    operators, messages = fuse(tmp_path, inputs, body + scores("q", "kr") + mix("s", "vr"))
    assert operators["Attention"] == 1
    assert "rule-undone" not in messages


def fuses_by_default(tmp_path, inputs, body, change):
    """Checks the results on inputs that `change` has made extreme, also of the pass alone."""
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = model_of(inputs, body, "float[?,?,?,?] y")
    onnx.save(model, source)
    feed = next(feeds_for(model))
    change(feed)
    answers = set()
    for passes in ("default", "fuse-attention"):
        tenon("opt", source, "-o", result, "--passes", passes)
        assert judge.verdict(source, result, [feed], 1e-3) == "ok"
        answers.add(any(node.op_type == "Attention" for node in onnx.load(result).graph.node))
    (is_fused,) = answers
    return is_fused


@pytest.mark.parametrize(
    ("steps", "width", "is_fused"),
    [
        ("a = Add(s, m)", 16, True),
        ("t = Add(s, m)  a = Mul(t, half)", 16, True),
        ("t = Add(s, m)  a = Div(t, seven)", 16, False),
        ("t = Add(s, bias)  a = Add(t, m)", 16, False),
        ("t = Add(s, m)  a = Sub(t, m)", 16, False),
        ("a = Add(s, m)", 256, False),
        ("w = Where(seen, zero, lowest)  a = Add(s, w)", 256, True),
        ("w = Where(seen, zero, huge)  t = Add(s, per_head)  a = Add(t, w)", 16, False),
        ("w = Where(seen, zero, lowest)  t = Add(s, per_head)  a = Add(t, w)", 16, True),
        ("w = Where(seen, zero, lowest)  t = Add(s, w)  a = Div(t, seven)", 16, True),
        ("w = Where(seen, zero, lowest)  t = Add(s, w)  a = Sub(t, w)", 16, False),
    ],
)
def test_default_keeps_rows_under_a_large_mask(tmp_path, steps, width, is_fused):
    inputs = f"""float[1,4,8,{width}] q, float[1,4,128,{width}] k, float[1,4,128,4] v,
        float[8,128] m, float[8,128] bias, bool[8,128] seen"""

    def hide_all(feed):
        feed["m"][:] = -1e9
        feed["q"] *= 3
        feed["bias"] *= 8

    assert (
        fuses_by_default(tmp_path, inputs, f"{scores()} {steps} {mix('a')}", hide_all) == is_fused
    )


FIRST_STEPS = {
    "unbounded": "x = Relu(raw)",
    "normalized": "x = LayerNormalization(raw, gain)",
    "spelt out": """square = Mul(raw, raw)  mean = ReduceMean(square, [-1])  more = Add(mean, half)
        root = Sqrt(more)  x = Div(raw, root)""",
}


@pytest.mark.parametrize("fill", ["huge", "lowest", "never"])
@pytest.mark.parametrize("first", FIRST_STEPS)
def test_default_replaces_only_bounded_scores(tmp_path, first, fill):
    body = f"{FIRST_STEPS[first]} {PROJECTED} a = Where(seen, s, {fill}) {mix('a', 'vh')}"

    def hide_a_huge_token(feed):
        feed["raw"][0, 2, 0] = 1e20
        feed["seen"][:] = [True, True, False]

    is_fused = fuses_by_default(tmp_path, "float[1,3,8] raw, bool[3] seen", body, hide_a_huge_token)
    assert is_fused == (first != "unbounded")


def doubled(shape):
    """Tables whose halves are equal."""
    return f"float[{shape}] f", "ff = Concat<axis=-1>(f, f)  cos = Cos(ff)  sin = Sin(ff) "


def rotated(x, half, result="y"):
    return f"""x1 = Slice({x}, [0], [{half}], [-1])  x2 = Slice({x}, [{half}], [99], [-1])
        n = Neg(x2)  r = Concat<axis=-1>(n, x1)  a = Mul({x}, cos)  c = Mul(sin, r)
        {result} = Add(a, c) """


ANGLES, HALVES = doubled("bf,1,sf,4")
PAIRS = "a = Mul(x1, cos)  c = Mul(x2, sin)  d = Mul(x2, cos)  e = Mul(x1, sin) "
PAIRS += "y1 = Sub(a, c)  y2 = Add(d, e) "
X = "float[b,2,s,8] x"
ROTATIONS = {
    "half-split": (f"{X}, {ANGLES}", HALVES + rotated("x", 4)),
    "after a transpose": (
        f"float[b,s,16] x, {ANGLES}",
        HALVES + heads("x", 2, 8) + rotated("xh", 4),
    ),
    "heads behind the positions": ("float[b,s,2,8] x, float[sf,1,4] f", HALVES + rotated("x", 4)),
    "three axes": ("float[b,s,8] x, float[sf,4] f", HALVES + rotated("x", 4), "float[?,?,?] y"),
    "partial": (
        f"{X}, float[s,2] f",
        f"""{HALVES} part, rest = Split<axis=3>(x, [4, 4]) {rotated("part", 2, "turned")}
        y = Concat<axis=3>(turned, rest)""",
    ),
    "by halves": (
        f"{X}, float[s,4] cos, float[s,4] sin",
        f"x1, x2 = Split<axis=3>(x, [4, 4]) {PAIRS} y = Concat<axis=3>(y1, y2)",
    ),
    "by pairs": (
        f"{X}, float[s,4,1] cos, float[s,4,1] sin",
        f"""pairs = Reshape(x, [0, 0, 0, 4, 2])  x1, x2 = Split<axis=4>(pairs, [1, 1]) {PAIRS}
        stacked = Concat<axis=4>(y1, y2)  y = Reshape(stacked, [0, 0, 0, 8])""",
    ),
    "every two": (
        f"{X}, float[s,4,1] f",
        """two = Expand(f, [1, 1, 2])  ff = Reshape(two, [0, 8])  cos = Cos(ff)  sin = Sin(ff)
        x1 = Slice(x, [0], [8], [3], [2])  x2 = Slice(x, [1], [8], [3], [2])  n = Neg(x2)
        u = Unsqueeze(n, [4])  w = Unsqueeze(x1, [4])  stacked = Concat<axis=4>(u, w)
        r = Reshape(stacked, [0, 0, 0, 8])  a = Mul(x, cos)  c = Mul(r, sin)  y = Sub(a, c)""",
    ),
}


@pytest.mark.parametrize("case", ROTATIONS)
def test_rotation_is_fused(tmp_path, case):
    operators, _ = fuse(tmp_path, *ROTATIONS[case])
    assert (operators["RotaryEmbedding"], operators["Mul"], operators["Split"]) == (1, 0, 0)


def test_an_empty_rotation_stays(tmp_path):
    inputs = "float[0,3,4,8] x, float[4,4] cos, float[4,4] sin"
    onnx.save(model_of(inputs, ROTATIONS["by halves"][1], "float[?,?,?,?] y"), tmp_path / "in.onnx")
    tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx")
    table = np.ones((4, 4), np.float32)
    feed = {"x": np.ones((0, 3, 4, 8), np.float32), "cos": table, "sin": table}
    assert judge.verdict(tmp_path / "in.onnx", tmp_path / "out.onnx", [feed]) == "ok"
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert "RotaryEmbedding" not in {node.op_type for node in nodes}
