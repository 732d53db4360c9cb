"""to-float16: what it converts, and what must stay float32."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import judge
from text_models import optimized

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
W = "float[2,2] w = {0.3, -1.2, 0.7, 0.1}"


def convert(tmp_path, text, options="", opset=18):
    source, result, messages = optimized(
        tmp_path, text, "--passes", f"to-float16{options},infer-shapes", opset=opset
    )
    graph = onnx.load(result).graph
    made_by = {name: node for node in judge.nodes(graph) for name in node.output}
    for node in judge.nodes(graph):
        feeder = made_by.get(node.input[0]) if node.op_type == "Cast" else None
        assert feeder is None or feeder.op_type != "Cast"
    return source, result, messages


def types_read(result):
    """For each operator, the element type of its last node's first float operand."""

    def declared(graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            yield value.name, value.type.tensor_type.elem_type
        yield from ((tensor.name, tensor.data_type) for tensor in graph.initializer)
        for node in graph.node:
            for attribute in node.attribute:
                yield from declared(attribute.g)

    graph = onnx.load(result).graph
    types = dict(declared(graph))
    floats = (HALF, FLOAT, TensorProto.BFLOAT16)
    return {
        node.op_type: next((types[i] for i in node.input if types.get(i) in floats), None)
        for node in judge.nodes(graph)
    }


def assert_near(source, result, **feed):
    (want,) = judge.session(source).run(None, feed)
    for session in judge.sessions(result):
        (got,) = session.run(None, feed)
        assert got.dtype == want.dtype
        assert np.linalg.norm(got - want) <= 5e-3 * np.linalg.norm(want)


X = np.array([[300, -400], [0.5, 2]], "f")
LAYERS = (
    f"g (float[2,2] x) => (float[2,2] y) <{W}> {{ a = MatMul(x, w) r = Relu(a) y = Gemm(r, w) }}"
)


def test_layers_are_converted_and_the_interface_stays(tmp_path):
    source, result, _ = convert(tmp_path, LAYERS)
    graph = onnx.load(result).graph
    assert [node.op_type for node in graph.node] == ["Cast", "MatMul", "Relu", "Gemm", "Cast"]
    assert [(tensor.name, tensor.data_type) for tensor in graph.initializer] == [("w", HALF)]
    assert_near(source, result, x=X)


def test_the_interface_is_converted_on_request(tmp_path):
    graph = onnx.load(convert(tmp_path, LAYERS, "{keep-interface=false}")[1]).graph
    assert [node.op_type for node in graph.node] == ["MatMul", "Relu", "Gemm"]
    assert {v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)} == {HALF}


def test_a_port_that_needs_float32_keeps_it(tmp_path):
    text = "g (float[2] t) => (float[2] y) { y = Sin(t) }"
    assert "'t' stays float32" in convert(tmp_path, text, "{keep-interface=false}")[2]


def test_operators_can_be_left_alone(tmp_path):
    _, result, messages = convert(tmp_path, LAYERS, "{keep=[Gemm,Gem]}")
    assert (types_read(result)["MatMul"], types_read(result)["Gemm"]) == (HALF, FLOAT)
    assert "no operator or node is named 'Gem'" in messages


def test_bfloat16(tmp_path):
    assert types_read(convert(tmp_path, LAYERS, "{bfloat16}")[1])["Gemm"] == TensorProto.BFLOAT16
    messages = optimized(tmp_path, LAYERS, "--dtype=bfloat16", opset=12, status=1)[2]
    assert "needs opset 13" in messages


def test_a_sum_of_squares_stays_float32(tmp_path):
    text = f"""g (float[2,2] x) => (float[2,2] y)
    <{W}, float two = {{2}}, float eps = {{1e-12}}, int64[1] last = {{-1}}> {{
      a = MatMul(x, w)  p = Pow(a, two)  m = ReduceMean(p, last)  e = Add(m, eps)  s = Sqrt(e)
      d = Div(a, s)  y = Gemm(d, w)
    }}"""
    source, result, _ = convert(tmp_path, text)
    read = types_read(result)
    assert [op for op in read if read[op] == HALF and op != "Cast"] == ["MatMul", "Gemm"]
    assert_near(source, result, x=X)
    assert_near(source, result, x=np.array([[0, 0], [1, 2]], "f"))


def test_masks_stay_finite(tmp_path):
    text = f"""g (float[2,2] x, bool[2,2] keep) => (float[2,2] y)
    <{W}, float zero = {{0}}, float least = {{-3.4028235e38}}> {{
      s = MatMul(x, w)  m = Where(keep, zero, least)  a = Add(s, m)  p = Softmax(a)  y = Gemm(p, w)
    }}"""
    source, result, _ = convert(tmp_path, text)
    assert (types_read(result)["Softmax"], types_read(result)["Gemm"]) == (FLOAT, HALF)
    assert_near(source, result, x=X, keep=np.array([[False, False], [True, False]]))


@pytest.mark.parametrize(
    ("kind", "fill", "wanted"), [("float", "-inf", HALF), ("double", "-1e38", FLOAT)]
)
def test_only_an_infinite_mask_is_converted(tmp_path, kind, fill, wanted):
    text = f"""g (float[2,2] x, bool[2,2] keep) => (float[2,2] y)
    <{kind} zero = {{0}}, {kind} least = {{{fill}}}> {{
      s = Tanh(x)  w = Where(keep, zero, least)  m = Cast<to=1>(w)  a = Add(s, m)  y = Softmax(a)
    }}"""
    _, result, messages = convert(tmp_path, text)
    assert (types_read(result)["Softmax"], messages) == (wanted, "")


@pytest.mark.parametrize(("kind", "dtype"), [("int64", "i8"), ("float", "f")])
def test_angles_stay_float32(tmp_path, kind, dtype):
    text = f"""g ({kind}[2,1] position) => (float[2,2] y) <{W}, float[1,2] rate = {{1, 0.01}}> {{
      p = Cast<to=1>(position)  angle = MatMul(p, rate)  c = Cos(angle)  y = Gemm(c, w)
    }}"""
    source, result, _ = convert(tmp_path, text)
    assert (types_read(result)["MatMul"], types_read(result)["Gemm"]) == (FLOAT, HALF)
    assert_near(source, result, position=np.array([[4099], [100001]], dtype))


def test_size_arithmetic_stays_float32(tmp_path):
    text = """g (float[n] x) => (float[m] y) <float half = {0.5}, int64[1] zero = {0}> {
      s = Shape(x)  f = Cast<to=1>(s)  h = Mul(f, half)  e = Cast<to=7>(h)
      r = Relu(x)  y = Slice(r, zero, e)
    }"""
    source, result, _ = convert(tmp_path, text)
    assert (types_read(result)["Mul"], types_read(result)["Slice"]) == (FLOAT, HALF)
    assert_near(source, result, x=np.ones(70001, "f"))


def test_a_layer_of_huge_values_still_stores_its_weights_in_float16(tmp_path):
    text = f"g (float[2,2] x) => (float[2,2] y) <{W}> {{ s = Mul(x, x)  y = Gemm(s, w) }}"
    source, result, _ = convert(tmp_path, text)
    assert [tensor.data_type for tensor in onnx.load(result).graph.initializer] == [HALF]
    assert types_read(result)["Gemm"] == FLOAT
    assert_near(source, result, x=X)


def test_resize_keeps_its_scales(tmp_path):
    text = """g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> {
      r = Relu(x)  y = Resize<mode="linear">(r, "", s)
    }"""
    source, result, _ = convert(tmp_path, text)
    assert types_read(result)["Resize"] == HALF
    assert_near(source, result, x=X[None, None])


def test_branches_and_loops(tmp_path):
    text = f"""g (float[2,2] x, bool c) => (float[2,2] y) <{W}, int64 trips = {{3}}> {{
      b = If(c) <then_branch = t () => (float[2,2] a) {{ a = MatMul(x, w) }},
                 else_branch = e () => (float[2,2] i) {{ i = Identity(x) }}>
      y = Loop(trips, "", b) <body = l (int64 k, bool on, float[2,2] v)
      => (bool go, float[2,2] u) {{
        go = Identity(on)  u = Gemm(v, w)
      }}>
    }}"""
    source, result, _ = convert(tmp_path, text)
    assert {types_read(result)[op] for op in ("MatMul", "Loop", "Gemm")} == {HALF}
    for taken in (True, False):
        assert_near(source, result, x=X, c=np.array(taken))


def test_existing_casts_do_not_pile_up(tmp_path):
    text = f"""g (float16[2,2] x) => (float16[2,2] y) <{W}> {{
      f = Cast<to=1>(x)  m = MatMul(f, w)  y = Cast<to=10>(m)
    }}"""
    assert list(types_read(convert(tmp_path, text)[1])) == ["MatMul"]


def test_an_unknown_operator_keeps_its_types(tmp_path):
    text = "g (float[2] x) => (float[2] y) { r = Relu(x)  y = acme.Plugin(r) }"
    read = types_read(convert(tmp_path, text)[1])
    assert (read["Relu"], read["Plugin"]) == (HALF, FLOAT)


def test_what_cannot_be_run_stays_float32(tmp_path):
    text = f"""g (float[2,2] x) => (float[2,2] y) <{W}, float[2,2] p> {{
      r = Relu(x)  p = acme.Plugin(r)  n = Cast<to=1>(p)  m = MatMul(n, w)
      t = Tanh(m)  y = Gemm(t, w)
    }}"""
    _, result, messages = convert(tmp_path, text)
    assert [types_read(result)[op] for op in ("Relu", "MatMul", "Gemm")] == [HALF, FLOAT, HALF]
    assert "warning: float32 is kept for" in messages
    assert "the model could not be run" in messages
    assert types_read(convert(tmp_path, text, "{assume-fits}")[1])["MatMul"] == HALF


def feed_forward(up, down):
    """A block of T5: a normalization, two layers, the residual stream, and a layer after it."""
    norm = """square{0} = Pow({0}, two)  mean{0} = ReduceMean(square{0}, last)
      more{0} = Add(mean{0}, eps)  root{0} = Sqrt(more{0})  norm{0} = Div({0}, root{0})"""
    return f"""g (float[2,2] x) => (float[2,2] y)
    <{W}, float[2,2] up = {{{up}}}, float[2,2] down = {{{down}}},
     float two = {{2}}, float eps = {{1e-6}}, int64[1] last = {{-1}}> {{
      {norm.format("x")}  h = MatMul(normx, up)  r = Relu(h)  f = Gemm(r, down)  s = Sum(x, f)
      {norm.format("s")}  t = Neg(norms)  y = Einsum<equation="ij,jk->ik">(t, w)
    }}"""


OVERFLOWING = feed_forward("300, 200, 100, 400", "500, -100, 300, 200")


@pytest.mark.parametrize("flags", [(), ("--runtime", "missing.so")])
def test_an_activation_that_overflows_stays_float32(tmp_path, flags):
    passes = "--passes=to-float16,infer-shapes"
    wanted = optimized(tmp_path, OVERFLOWING, passes, "--check")[1].read_bytes()
    _, result, messages = optimized(tmp_path, OVERFLOWING, passes, *flags)
    assert result.read_bytes() == wanted
    assert "note: float32 is kept for 2 values that float16 may not hold" in messages
    read = types_read(result)
    assert [read[op] for op in ("Relu", "Gemm", "Sum", "Einsum")] == [HALF, FLOAT, FLOAT, HALF]
    matrices = [t for t in onnx.load(result).graph.initializer if len(t.dims) == 2]
    assert {tensor.data_type for tensor in matrices} == {HALF}


@pytest.mark.parametrize("is_in_branch", [False, True])
def test_the_check_sees_what_overflows_on_a_device(tmp_path, is_in_branch):
    body = "h = MatMul(x, up)  f = MatMul(h, up)  y = MatMul(f, down)"
    if is_in_branch:
        branch = f"g () => (float[2,2] z) {{ {body.replace('y =', 'z =')} }}"
        body = f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    text = f"""g (float[2,2] x, bool c) => (float[2,2] y)
    <float[2,2] up = {{900, 0, 0, 900}}, float[2,2] down = {{0.001, 0, 0, 0.001}}> {{ {body} }}"""
    flags = ("--check", "--passes")
    messages = optimized(tmp_path, text, *flags, "to-float16{assume-fits}", status=3)[2]
    assert "lost more accuracy than it declares" in messages
    assert "checked:" in optimized(tmp_path, text, *flags, "to-float16")[2]


def test_made_up_inputs_do_not_overrule_a_tight_bound(tmp_path):
    text = """g (float[2,2] x) => (float[2,2] y) <float[2,2] up = {300, 0, 0, 300},
    float[2] bias = {-260, -260}> {
      t = Tanh(x)  h = MatMul(t, up)  b = Add(h, bias)  r = Relu(b)  y = Gemm(r, up)
    }"""
    assert types_read(convert(tmp_path, text)[1])["Gemm"] == FLOAT
    np.savez(tmp_path / "run.npz", x=X / 1000)
    result = optimized(tmp_path, text, "--dtype=float16", "--inputs", tmp_path / "run.npz")[1]
    assert types_read(result)["Gemm"] == HALF


@pytest.mark.parametrize(("scale", "wanted"), [(1, HALF), (100, FLOAT), (1e-8, FLOAT)])
def test_given_inputs_decide(tmp_path, scale, wanted):
    np.savez(tmp_path / "run.npz", x=X * np.float32(scale))
    flags = ("--passes=to-float16,infer-shapes", "--inputs", tmp_path / "run.npz")
    assert types_read(optimized(tmp_path, LAYERS, *flags)[1])["MatMul"] == wanted


def test_a_value_that_grows_in_a_loop_stays_float32(tmp_path):
    text = """g (float[2,2] x) => (float[2,2] y)
    <float[2,2] w = {9, 0, 0, 9}, float big = {1e6}, int64 trips = {7}> {
      r = Relu(x)  t = Tanh(r)
      y, z = Loop(trips, "", t, t) <body = l (int64 k, bool on, float[2,2] v, float[2,2] a)
      => (bool go, float[2,2] u, float[2,2] b) {
        go = Identity(on)  u = Gemm(v, w)  q = Div(big, a)  b = Add(q, t)
      }>
    }"""
    source, result, _ = convert(tmp_path, text)
    assert (types_read(result)["Relu"], types_read(result)["Gemm"]) == (HALF, FLOAT)
    assert_near(source, result, x=X)


@pytest.mark.parametrize(("gain", "wanted"), [(1, HALF), (250, FLOAT)])
def test_the_scores_inside_an_attention_must_fit(tmp_path, gain, wanted):
    text = f"""g (float[1,1,3,4] x) => (float[1,1,3,4] y) <float gain = {{{gain}}}> {{
      t = Tanh(x)  q = Mul(t, gain)  y = Attention<scale=1.0>(q, q, t)
    }}"""
    assert types_read(convert(tmp_path, text, opset=23)[1])["Attention"] == wanted


def test_the_check_holds_it_to_its_declared_loss(tmp_path):
    assert "checked:" in optimized(tmp_path, LAYERS, "--dtype=float16", "--check")[2]
    flags = ("--passes", "to-float16{min-snr=120}", "--check")
    assert "'to-float16'" in optimized(tmp_path, LAYERS, *flags, status=3)[2]


KEPT = {
    "ScatterElements": 'y = ScatterElements<reduction="add">(r, i, r)',
    "MeanVarianceNormalization": "y = MeanVarianceNormalization<axes=[1]>(r)",
    "Softmax": "p = Softmax(r)  y = Log(p)",
    "Softplus": "p = Softplus(r)  y = Reciprocal(p)",
    "Sigmoid": "p = Sigmoid(r)  y = Div(x, p)",
    "Div": "y = Div(r, uneven)",
    "Neg": "m = Gemm(r, w, mask)  y = Neg(m)",
    "Abs": "s = Mul(r, r)  m = Gemm(s, w)  y = Abs(m)",
    "Gemm": "n = Cast<to=1>(i)  y = Gemm(n, w, r)",
}


@pytest.mark.parametrize("operator", KEPT)
def test_what_float16_would_spoil_stays(tmp_path, operator):
    text = f"""g (float[2,2] x, int64[2,2] i) => (float[2,2] y)
    <{W}, float[2] uneven = {{1, 1e-8}}, float[2] mask = {{0, -1e9}}> {{
      r = MatMul(x, w)  {KEPT[operator]}
    }}"""
    source, result, _ = convert(tmp_path, text)
    assert (types_read(result)["MatMul"], types_read(result)[operator]) == (HALF, FLOAT)
    assert_near(source, result, x=X / 100, i=np.array([[0, 1], [0, 0]]))


def with_a_rare_token(body):
    """Made-up ids do not reach the last row."""
    rows = ", ".join(["0.1"] * 1998 + ["1e4", "1e4"])
    return f"""g (int64[1,2] ids, float[1,2,2] x) => (float[1,?,2] y)
    <float[1000,2] table = {{{rows}}}, float[2,2] w = {{4, 4, 4, 4}}, float[2] v = {{1, 0.5}},
     int64[6] pads = {{0, 1, 0, 0, 0, 0}}, float[2,2,1] k = {{1, 1, 1, 1}}> {{
      e = Gather(table, ids)  {body}  y = MatMul(t, w)
    }}"""


@pytest.mark.parametrize(
    "body",
    [
        "t = LeakyRelu(e)",
        "t = PRelu(e, v)",
        "t = Selu(e)",
        "t = Softplus(e)",
        "t = Div(e, v)",
        "t = Sum(e, v, v)",
        "t = Pad(e, pads)",
        "t = MaxPool<kernel_shape=[1]>(e)",
        "t = BatchNormalization(e, v, v, v, v)",
        "t = ConvTranspose(e, k)",
        't = Einsum<equation="bij,j->bij">(e, v)',
    ],
)
def test_a_bound_is_followed_through(tmp_path, body):
    assert types_read(convert(tmp_path, with_a_rare_token(body))[1])["MatMul"] == FLOAT


def test_inputs_that_are_given_in_part_count_as_made_up(tmp_path):
    np.savez(tmp_path / "run.npz", x=np.ones((1, 2, 2), np.float32))
    text = with_a_rare_token("h = Tanh(x)  t = Add(e, h)")
    flags = ("--passes=to-float16,infer-shapes", "--inputs", tmp_path / "run.npz")
    assert types_read(optimized(tmp_path, text, *flags)[1])["MatMul"] == FLOAT


def test_zeros_on_made_up_inputs_show_nothing(tmp_path):
    text = f"""g (float[2,2] x) => (float[2,2] y) <{W}, float two = {{2}}> {{
      s = Sub(x, two)  r = Relu(s)  y = MatMul(r, w) }}"""
    assert types_read(convert(tmp_path, text)[1])["MatMul"] == FLOAT


def test_a_mask_that_is_an_input_stays_float32(tmp_path):
    text = f"""g (float[2,2] x, float[2,2] mask) => (float[2,2] y) <{W}> {{
      s = MatMul(x, w)  m = Transpose(mask)  a = Add(s, m)  y = Softmax(a) }}"""
    read = types_read(convert(tmp_path, text)[1])
    assert (read["MatMul"], read["Add"]) == (HALF, FLOAT)


def read_by_last_layer(tmp_path, inputs, constants, body, opset=18):
    """The type in which a layer takes `t`."""
    text = f"""g ({inputs}) => (float[?,2] y) <{W}{constants}> {{ {body}  y = Gemm(t, w) }}"""
    return types_read(convert(tmp_path, text, opset=opset)[1])["Gemm"]


@pytest.mark.parametrize(
    "product",
    ["Mul(a, b)", "MatMul(a, b)", 'Einsum<equation="ij,jk->ik">(a, b)'],
)
@pytest.mark.parametrize(("gate", "wanted"), [("Abs", FLOAT), ("Sigmoid", HALF)])
def test_a_product_needs_the_room_of_both_operands(tmp_path, product, gate, wanted):
    body = f"a = Add(x, x)  b = {gate}(a)  t = {product}"
    assert read_by_last_layer(tmp_path, "float[2,2] x", "", body) == wanted


@pytest.mark.parametrize(("first", "wanted"), [("Abs", FLOAT), ("Tanh", HALF)])
def test_scores_of_pixels_must_fit(tmp_path, first, wanted):
    text = f"""g (float[1,1,3,4] x) => (float[1,1,3,4] y) {{
      q = {first}(x)  y = Attention<scale=1.0>(q, q, q)
    }}"""
    assert types_read(convert(tmp_path, text, opset=23)[1])["Attention"] == wanted


@pytest.mark.parametrize(("kind", "wanted"), [("int64", FLOAT), ("int32", FLOAT), ("uint8", HALF)])
@pytest.mark.parametrize("mix", ["Add", "Mul"])
def test_an_integer_may_be_as_large_as_its_type(tmp_path, kind, mix, wanted):
    body = f"f = Cast<to=1>(n)  s = Tanh(x)  m = {mix}(f, s)  t = Neg(m)"
    assert read_by_last_layer(tmp_path, f"float[2,2] x, {kind}[2,2] n", "", body) == wanted


SUMS = {
    "MatMul": "u = Transpose(s)  t = MatMul(u, s)",
    "Einsum": 't = Einsum<equation="ni,nj->ij">(s, s)',
    "ReduceL2": "r = ReduceL2(s, first)  t = Add(r, z)",
    "ReduceSum": "a = Abs(s)  r = ReduceSum(a, first)  q = Sqrt(r)  t = Add(q, z)",
    "Scan": """t = Scan<num_scan_inputs=1, body = b (float[2,2] sum, float[2] row)
               => (float[2,2] more) { more = Add(sum, row) }>(z, s)""",
}


@pytest.mark.parametrize("body", SUMS.values(), ids=SUMS)
@pytest.mark.parametrize(("rows", "wanted"), [("n", FLOAT), ("3", HALF)])
def test_a_sum_over_a_dynamic_axis_may_be_of_any_length(tmp_path, body, rows, wanted):
    inputs, first = f"float[{rows},2] x, float[2,2] z", ", int64[1] first = {0}"
    assert read_by_last_layer(tmp_path, inputs, first, f"s = Tanh(x)  {body}") == wanted


@pytest.mark.parametrize(
    "body", ["t = ReduceMean(x, first)", "u = Transpose(x)  p = Softmax(u)  t = MatMul(p, x)"]
)
def test_a_mean_over_a_dynamic_axis_is_converted(tmp_path, body):
    assert read_by_last_layer(tmp_path, "float[n,2] x", ", int64[1] first = {0}", body) == HALF


@pytest.mark.parametrize(
    ("rare", "first", "wanted"),
    [(500, "Relu(e)", FLOAT), (0.2, "Relu(e)", HALF), (500, "LayerNormalization(e, v)", HALF)],
)
def test_a_rare_token_is_followed_through_any_number_of_layers(tmp_path, rare, first, wanted):
    rows = ", ".join(["0.01, 0.02"] * 999 + [f"{rare}, {rare}"])
    constants = f""", float[1000,2] table = {{{rows}}}, float[2,2] up = {{3, 3, 3, 3}},
                    float[2] v = {{0.1, 0.2}}"""
    body = f"""e = Gather(table, ids)  a = {first}
               b = MatMul(a, up)  c = MatMul(b, up)  t = MatMul(c, up)"""
    assert read_by_last_layer(tmp_path, "int64[2] ids", constants, body) == wanted
