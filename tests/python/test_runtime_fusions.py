"""ONNX Runtime's own optimizer leaves no more nodes with Tenon first than without.

Each case is a form that the runtime fuses, beside nodes that invite a rule to take it apart.
"""

import re

import numpy as np
import onnx
import pytest

import judge
from command import tenon
from runtime_nodes import operators_run

SIZE = 8
NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "eps": 1e-5,
    "root": 1.4142135381698608,
    "cubic": 0.044715,
    "tanh_scale": 0.7978845834732056,
    "quick": 1.702,
    "step": 0.05,
    "same_step": 0.05,
    "other_step": 0.07,
}
WEIGHTS = {"w": (SIZE, SIZE), "v": (SIZE, SIZE), "b": (SIZE,), "c": (SIZE,)}


def pair(source, result, scale="step", zero="z", domain=""):
    return f"""{result}_q = {domain}QuantizeLinear({source}, {scale}, {zero})
        {result} = {domain}DequantizeLinear({result}_q, {scale}, {zero})  """


def between_layers(body):
    return f"m = MatMul(x, w)  p = Add(m, b)  {body}  n = MatMul(r, v)  y = Add(n, c)"


ERF = "d = Div(p, root)  e = Erf(d)  a = Add(e, one)"
TANH = """u = Pow(p, three)  d = Mul(u, cubic)  s = Add(p, d)  i = Mul(s, tanh_scale)  e = Tanh(i)
    a = Add(e, one)"""
NORM = """mean = ReduceMean<axes=[-1]>(p)  d = Sub(p, mean)  s = Pow(d, two)
    var = ReduceMean<axes=[-1]>(s)  e = Add(var, eps)  q = Sqrt(e)  o = Div(d, q)"""
RMS = """s = Pow(p, two)  var = ReduceMean<axes=[-1]>(s)  e = Add(var, eps)  q = Sqrt(e)
    o = Div(p, q)"""
DYNAMIC = """{0}_q, {0}_s, {0}_z = DynamicQuantizeLinear(x)
    {0}_i = MatMulInteger({0}_q, iw, {0}_z, z)
    {0}_f = Cast<to=1>({0}_i)  {0}_t = Mul({0}_s, {1})  {0} = Mul({0}_f, {0}_t)  """

CASES = {
    "gelu_halved_last": between_layers(f"{ERF}  g = Mul(p, a)  r = Mul(g, half)"),
    "gelu_halved_first": between_layers(f"{ERF}  g = Mul(p, half)  r = Mul(g, a)"),
    "gelu_then_a_factor": between_layers(
        f"{ERF}  g = Mul(p, a)  h = Mul(g, half)  f = Mul(h, three)  r = Sin(f)"
    ),
    "tanh_gelu_halved_first": between_layers(f"{TANH}  g = Mul(p, half)  r = Mul(g, a)"),
    "quick_gelu": between_layers("s = Mul(p, quick)  g = Sigmoid(s)  r = Mul(p, g)"),
    "layer_norm": between_layers(f"{NORM}  g = Mul(o, b)  r = Add(g, c)"),
    "layer_norm_then_a_shift": between_layers(
        f"{NORM}  g = Mul(o, b)  h = Add(g, c)  f = Add(h, one)  r = Sin(f)"
    ),
    "rms_norm": between_layers(f"{RMS}  r = Mul(o, b)"),
    "rms_norm_then_a_factor": between_layers(f"{RMS}  g = Mul(o, b)  h = Mul(g, two)  r = Sin(h)"),
    "layer_norm_in_another_layout": f"""t = Transpose<perm=[1,0,2]>(x)  p = Sin(t)  {NORM}
        g = Mul(o, b)  r = Add(g, c)  y = Transpose<perm=[1,0,2]>(r)""",
    "bias_and_gelu_in_another_layout": f"""t = Transpose<perm=[0,2,1]>(x)  p = Add(t, b)  {ERF}
        g = Mul(p, a)  r = Mul(g, half)  y = Transpose<perm=[0,2,1]>(r)""",
    "scaled_product": """t = Transpose<perm=[0,2,1]>(x)  m = MatMul(x, t)  d = Div(m, three)
        y = Softmax(d)""",
    "dynamic_quantization": DYNAMIC.format("p", "step")
    + DYNAMIC.format("r", "other_step")
    + "s = Add(p, b)  y = Mul(s, r)",
    "dynamic_quantization_then_a_factor": DYNAMIC.format("p", "step")
    + "s = Add(p, b)  t = Add(s, c)  y = Mul(t, three)",
    "a_pair_for_each_layer": pair("x", "p")
    + pair("x", "r", "same_step", "same_z")
    + pair("w", "dw")
    + pair("v", "dv")
    + "m = MatMul(p, dw)  n = MatMul(r, dv)"
    + pair("m", "dm")
    + pair("n", "dn")
    + "y = Sub(dm, dn)",
    "a_pair_for_each_equal_weight": pair("x", "p")
    + pair("w", "dw")
    + pair("same_w", "dv", "same_step", "same_z")
    + "m = MatMul(p, dw)"
    + pair("m", "dm")
    + "n = MatMul(dm, dv)"
    + pair("n", "y"),
    "quantized_layers_in_another_layout": pair("x", "p")
    + "t = Transpose<perm=[1,0,2]>(p)  s = Sigmoid(t)  r = Transpose<perm=[1,0,2]>(s)"
    + pair("r", "y"),
    "the_runtimes_own_pairs": pair("x", "p", domain="com.microsoft.")
    + pair("w", "dw", domain="com.microsoft.")
    + "f = Flatten<axis=2>(p)"
    + pair("f", "df", domain="com.microsoft.")
    + "m = MatMul(df, dw)  a = Add(m, b)  y = Reshape(a, shape)",
}


def build(body, opset):
    rng = np.random.default_rng(0)
    constants = {name: np.float32(number) for name, number in NUMBERS.items()}
    constants |= {name: rng.uniform(-1, 1, shape).astype("f") for name, shape in WEIGHTS.items()}
    constants |= {"z": np.int8(0), "same_z": np.int8(0), "same_w": constants["w"]}
    constants |= {
        "iw": rng.integers(-9, 9, (SIZE, SIZE), np.int8),
        "shape": np.array([2, -1, SIZE]),
    }
    model = onnx.parser.parse_model(f"""<ir_version: 8,
        opset_import: ["": {opset}, "com.microsoft": 1]>
        g (float[batch,{SIZE},{SIZE}] x) => (float[?,?,?] y) {{ {body} }}""")
    for name in sorted(constants.keys() & set(re.findall(r"\w+", body))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(constants[name], name))
    return model, [{"x": rng.normal(size=(2, SIZE, SIZE)).astype("f")}]


def test_a_residual_sum_fuses_though_axis_names_are_not_trusted(tmp_path):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[batch,16,h,4] x, float[batch,16,1,1] time) => (float[?,?,?] y)
        <int64[1] rest = {64}> {
        skip = Conv(x, w)  a = Add(x, time)  c = Conv(a, w)  s = Add(skip, c)
        n = Shape<end=1>(x)  rows = Shape<start=2, end=3>(x)  t = Concat<axis=0>(n, rows, rest)
        y = Reshape<allowzero=1>(s, t) }""")
    weight = np.random.default_rng(0).normal(size=(16, 16, 1, 1)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, source)
    tenon("opt", source, "-o", result)
    assert operators_run(result).total() <= operators_run(source).total()


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("name", CASES)
def test_the_runtime_fuses_no_less(name, opset, tmp_path):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model, feeds = build(CASES[name], opset)
    onnx.save(model, source)
    tenon("opt", source, "-o", result)
    assert judge.verdict(source, result, feeds) == "ok"
    alone, after_tenon = operators_run(source), operators_run(result)
    assert alone.total() < len(model.graph.node)
    assert after_tenon.total() <= alone.total(), (alone, after_tenon)
