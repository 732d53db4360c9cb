"""Dynamic models, run at every combination of a few sizes that includes 0 and 1.

Wherever the original runs, the inferred shapes must be the real ones and the optimized model must
give the same result.
"""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import judge
from check_shapes import Probe, Tally
from command import tenon

SIZES = (0, 1, 2, 5)
LITERAL = re.compile(r"#(\[[-\d,]*\]|-?\d+)")


@dataclass
class Case:
    """In `body`, #3 and #[1,2] are integer constants, and sizes(x, 1) is [size 1 of x]."""

    inputs: str
    body: str
    rank: int
    operators: str | None = None  # what is left, sorted
    rule: str | None = None
    weights: str = ""
    opset: int = 17
    sizes: tuple[int, ...] = SIZES

    def model(self):
        prelude, constants = {}, {}

        def size(match):
            tensor, axis = match.groups()
            name = f"{tensor}_size{axis}"
            prelude[name] = f"{name}_all = Shape({tensor})  {name} = Gather({name}_all, #[{axis}])"
            return name

        def constant(match):
            text = match.group(1)
            kind = f"int64[{len(text.split(','))}]" if text.startswith("[") else "int64"
            name = f"c{len(constants)}"
            constants[name] = f"{kind} {name} = {{{text.strip('[]')}}}"
            return name

        body = re.sub(r"sizes\((\w+), (\d)\)", size, self.body)
        body = LITERAL.sub(constant, "\n".join([*prelude.values(), body]))
        initializers = ", ".join(filter(None, [*constants.values(), self.weights]))
        output = f"float[{','.join('?' * self.rank)}] y" if self.rank else "float y"
        return onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": {self.opset}]>\n'
            f"g ({self.inputs}) => ({output}) <{initializers}> {{ {body} }}"
        )


def weights(name, *shape):
    values = np.random.default_rng(len(name)).uniform(-1, 1, shape).ravel()
    return f"float[{','.join(map(str, shape))}] {name} = {{{','.join(f'{v:.2f}' for v in values)}}}"


END = "#[9223372036854775807]"
LINEAR = f"{weights('w', 4, 3)}, {weights('bias', 3)}"

# fmt: off
CASES = {
    "heads": Case(
        "float[b,s,4] x",
        "t = Concat<axis=0>(sizes(x, 0), sizes(x, 1), #[2,2])  y = Reshape(x, t)",
        4, "Reshape", "constant-reshape"),
    "heads_with_wildcard": Case(
        "float[b,s,4] x",
        "t = Concat<axis=0>(sizes(x, 0), sizes(x, 1), #[-1,2])  y = Reshape(x, t)",
        4, "Reshape", "constant-reshape"),
    "heads_allowing_zero": Case(
        "float[b,s,4] x",
        "t = Concat<axis=0>(sizes(x, 0), sizes(x, 1), #[2,2])  y = Reshape<allowzero=1>(x, t)",
        4, "Reshape", "constant-reshape"),
    "rows": Case(
        "float[b,s,4] x",
        "n = Mul(sizes(x, 0), sizes(x, 1))  t = Concat<axis=0>(n, #[4])"
        "  y = Reshape<allowzero=1>(x, t)",
        2, "Reshape", "constant-reshape"),
    "zero_copies_another_size": Case(
        "float[b,s,4] x",
        "n = Mul(sizes(x, 0), sizes(x, 1))  t = Concat<axis=0>(n, #[4])  y = Reshape(x, t)", 2),
    "wildcard_beside_an_empty_axis": Case(
        "float[b,h,w,2] x",
        "n = Mul(sizes(x, 1), sizes(x, 2))  t = Concat<axis=0>(sizes(x, 0), n, #[2])"
        "  y = Reshape<allowzero=1>(x, t)", 3),
    "swapped_sizes": Case(
        "float[b,s] x", "t = Concat<axis=0>(sizes(x, 1), sizes(x, 0))  y = Reshape(x, t)", 2),
    "size_that_may_be_minus_one": Case(
        "float[b,s] x, float[n] z",
        "m = Sub(sizes(z, 0), #[1])  t = Concat<axis=0>(m, sizes(x, 1))  y = Reshape(x, t)", 2),
    "sequence_first": Case(
        "float[3,b,4] x",
        "n = Mul(sizes(x, 1), #[2])  t = Concat<axis=0>(#[3], n, #[2])  y = Reshape(x, t)",
        3, "Reshape", "constant-reshape"),
    "heads_into_the_batch": Case(
        "float[b,2,s,4] x",
        "n = Mul(sizes(x, 0), #[2])  t = Concat<axis=0>(n, #[-1,4])  r = Reshape(x, t)"
        "  u = Shape(x)  y = Reshape<allowzero=1>(r, u)", 4, "Identity"),
    "negative_quotient": Case(
        "float[n] x",
        "d = Sub(#[1], sizes(x, 0))  q = Div(d, #[3])  r = Mod<fmod=1>(d, #[3])  m = Mod(d, #[3])"
        "  a = Concat<axis=0>(q, r, m)  t = Add(a, #[3])  y = ConstantOfShape(t)", 3),
    "expand_own_sizes": Case(
        "float[b,1,s] x",
        "t = Concat<axis=0>(sizes(x, 0), #[3], sizes(x, 2))  y = Expand(x, t)",
        3, "Expand", "constant-expand"),
    "expand_to_another_symbol": Case(
        "float[b] x, float[n] z", "y = Expand(x, sizes(z, 0))", 1, "Expand Shape"),
    "expand_twice": Case(
        "float[1,1] x, float[b,s] z",
        "e = Expand(x, sizes(z, 1))  t = Shape(z)  y = Expand(e, t)",
        2, "Expand Shape", "expand-chain"),
    "mask": Case(
        "float[b,1] x, float[b,s] z",
        "t = Shape(z)  e = Expand(x, t)  n = Neg(e)  r = Relu(n)  y = Mul(r, z)",
        2, "Mul Neg Relu", "sink-expand"),
    "expand_that_adds_a_size": Case(
        "float[1] x, float[b] z, float[n] v",
        "e = Expand(x, sizes(v, 0))  y = Add(e, z)", 1, "Add Expand Shape"),
    "tiled_operand": Case(
        "float[1,s] x, float[b,s] z",
        "t = Concat<axis=0>(sizes(z, 0), #[1])  e = Tile(x, t)  y = Sub(z, e)",
        2, "Sub", "implied-expand"),
    "filled_operand": Case(
        "float[b,s] x",
        "t = Shape(x)  f = ConstantOfShape<value=float[1]{2}>(t)  y = Sub(f, x)",
        2, "Sub", "implied-expand"),
    "batch_of_one_against_an_empty_batch": Case(
        "float[1,2,3] x, float[b,3,s] z",
        "t = Concat<axis=0>(sizes(z, 0), #[1,1])  e = Expand(x, t)  y = MatMul(e, z)",
        3, "Concat Expand MatMul Shape"),
    "matrix_expanded_to_a_batch": Case(
        "float[3,2] x, float[b,s,3] z",
        "t = Concat<axis=0>(sizes(z, 0), #[1,1])  e = Expand(x, t)  y = MatMul(z, e)",
        3, "MatMul", "implied-expand"),
    "repeated_heads": Case(
        "float[b,2,s,8] x",
        "u = Unsqueeze(x, #[2])  t = Concat<axis=0>(sizes(x, 0), #[2,3], sizes(x, 2), #[8])"
        "  e = Expand(u, t)  r = Concat<axis=0>(sizes(x, 0), #[6], sizes(x, 2), #[8])"
        "  y = Reshape<allowzero=1>(e, r)",
        4, "Gather", "repeat-by-gather"),
    "tiled_heads": Case(
        "float[b,2,8] x",
        "u = Unsqueeze(x, #[1])  e = Expand(u, #[1,3,1,1])  y = Reshape(e, #[0,6,8])",
        3, "Gather", "repeat-by-gather"),
    "whole_slice": Case(
        "float[b,s] x", "c = Slice(x, #[0], sizes(x, 1), #[1])  y = Neg(c)",
        2, "Neg", "whole-slice"),
    "reversing_slice": Case(
        "float[n] x", "y = Slice(x, #[-1], #[-9223372036854775807], #[0], #[-1])", 1, "Slice"),
    "slice_to_own_size": Case(
        "float[b,s] x", "y = Slice(x, #[1], sizes(x, 1), #[1])", 2, "Slice", "constant-slice"),
    "slice_from_a_size_that_may_be_negative": Case(
        "float[n] x", f"a = Sub(sizes(x, 0), #[3])  y = Slice(x, a, {END})",
        1, "Shape Slice Sub"),
    "slices_of_every_kind": Case(
        "float[a,b,c] x",
        f"p = Slice(x, #[1,-2,-4], #[-1,4,-1], #[0,1,2], #[2,1,1])  y = Slice(p, #[-1], {END})", 3),
    "whole_gather": Case(
        "float[b,s] x",
        "n = Squeeze(sizes(x, 1))  i = Range(#0, n, #1)  g = Gather<axis=1>(x, i)  y = Neg(g)",
        2, "Neg", "whole-gather"),
    "ranges": Case(
        "float[n] x, float[m] z",
        "a = Squeeze(sizes(x, 0))  b = Squeeze(sizes(z, 0))  up = Range(a, b, #2)"
        "  down = Range(a, b, #-3)  all = Concat<axis=0>(up, down)  y = Cast<to=1>(all)", 1),
    "linear": Case(
        "float[b,s,4] x",
        "f = Reshape(x, #[-1,4])  g = Gemm(f, w, bias)"
        "  t = Concat<axis=0>(sizes(x, 0), sizes(x, 1), #[3])  y = Reshape<allowzero=1>(g, t)",
        3, "Add MatMul", "unflatten-gemm", LINEAR),
    "linear_whose_target_may_copy": Case(
        "float[b,s,4] x",
        "f = Reshape(x, #[-1,4])  g = Gemm(f, w, bias)"
        "  t = Concat<axis=0>(sizes(x, 0), sizes(x, 1), #[3])  y = Reshape(g, t)",
        3, weights=LINEAR),
    "batched_product": Case(
        "float[b,2,3,4] x, float[b,2,4,5] z",
        "p = Reshape(x, #[-1,3,4])  q = Reshape(z, #[-1,4,5])  m = MatMul(p, q)"
        "  y = Reshape(m, #[-1,2,3,5])",
        4, "MatMul", "unflatten-matmul"),
    "zero_state": Case(
        "float[s,b,2] x",
        "t = Concat<axis=0>(#[2], sizes(x, 1), #[1])  zeros = ConstantOfShape(t)"
        "  h = Slice(zeros, #[0], #[1])  c = Slice(zeros, #[1], #[2])"
        "  y = LSTM<hidden_size=1>(x, w, r, , , h, c)",
        4, "LSTM", "zero-initial-state", f"{weights('w', 1, 4, 2)}, {weights('r', 1, 4, 1)}",
        sizes=(1, 2, 5)),
    "shared_sizes": Case(
        "float[b,s] x",
        "n = Neg(x)  p = Shape(n)  b = Gather(p, #0)  s = Gather(p, #1)  ub = Unsqueeze(b, #[0])"
        "  us = Unsqueeze(s, #[0])  t = Concat<axis=0>(ub, us, #[2])  y = ConstantOfShape(t)",
        3, "Concat ConstantOfShape Shape", "share-sizes"),
    "shared_sizes_before_shape_had_a_range": Case(
        "float[b,s,2] x",
        "n = Neg(x)  p = Shape(n)  b = Gather(p, #0)  s = Gather(p, #1)"
        "  ub = Unsqueeze<axes=[0]>(b)"
        "  us = Unsqueeze<axes=[0]>(s)  t = Concat<axis=0>(ub, us)  y = ConstantOfShape(t)",
        2, "ConstantOfShape Gather Shape", "share-sizes", opset=11),
    "size_from_the_data": Case(
        "float[n] x",
        "r = Relu(x)  i = NonZero(r)  p = Shape(i)  k = Gather(p, #1)  u = Unsqueeze(k, #[0])"
        "  t = Concat<axis=0>(u, sizes(x, 0))  y = ConstantOfShape(t)", 2),
    "windows": Case(
        "float[1,1,h,w] x",
        "c = Conv<strides=[2,3], pads=[1,0,1,1], dilations=[1,2]>(x, k)"
        "  p = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, pads=[1,0,1,0]>(c)"
        "  u = ConvTranspose<strides=[2,2], output_padding=[1,0]>(p, k)"
        "  y = Resize(u, , scales)",
        4, weights=f"{weights('k', 1, 1, 3, 2)}, float[4] scales = {{1,1,1.5,0.5}}",
        sizes=(7, 8, 9, 12)),
    "uneven_split": Case(
        "float[n] x", "a, b, c = Split<num_outputs=3>(x)  y = Concat<axis=0>(c, a)",
        1, opset=18, sizes=(3, 5, 6, 7)),
    "table_of_positions": Case(
        "float[b,s] x", "p = Slice(table, #[0], sizes(x, 1))  y = Add(x, p)",
        2, weights=weights("table", 3)),
    "branch_on_a_size": Case(
        "float[b,s] x",
        "n = Size(x)  m = Mul(sizes(x, 0), sizes(x, 1))  same = Equal(n, m)"
        "  y = If(same) <then_branch = t () => (float[?,?] p) { p = Neg(x) },"
        "                else_branch = e () => (float[?,?] q) { q = Abs(x) }>", 2, "Neg"),
    "branch_on_emptiness": Case(
        "float[n] x",
        "empty = Equal(sizes(x, 0), #[0])"
        "  y = If(empty) <then_branch = t () => (float[?] p) { p = Neg(x) },"
        "                 else_branch = e () => (float[?] q) { q = Gather(x, #[0]) }>", 1),
}
# fmt: on


def feeds(model, sizes):
    shapes = {v.name: v.type.tensor_type.shape.dim for v in model.graph.input}
    symbols = sorted({dim.dim_param for dims in shapes.values() for dim in dims} - {""})
    rng = np.random.default_rng(0)
    for values in itertools.product(sizes, repeat=len(symbols)):
        size = dict(zip(symbols, values, strict=True))
        yield {
            name: rng.normal(size=[size.get(d.dim_param, d.dim_value) for d in dims]).astype("f")
            for name, dims in shapes.items()
        }


def runs(session, feed):
    try:
        session.run(None, feed)
    except Exception:  # the runtime raises unrelated types
        return False
    return True


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = case.model()
    onnx.save(model, source)
    original = judge.session(source)
    valid = [feed for feed in feeds(model, case.sizes) if runs(original, feed)]
    assert len(valid) > 1

    tenon("opt", source, "-o", result, "--passes", "infer-shapes")
    probe, tally = Probe(onnx.load(result)), Tally()
    for feed in valid:
        probe.check(feed, tally)
    assert tally.mismatches == []

    statistics = tenon("opt", source, "-o", result, "--stats", "--assume", "axis-names").stdout
    assert judge.verdict(source, result, valid) == "ok"
    if case.operators is not None:
        left = sorted(node.op_type for node in judge.nodes(onnx.load(result).graph))
        assert " ".join(op for op in left if op != "Constant") == case.operators
    if case.rule is not None:
        assert case.rule in statistics
