"""Legalizing, partitioning, repair and the example converter, with ONNX Runtime as the referee."""

import random
import re
import subprocess

import numpy as np
import onnx
import pytest

import judge
from command import BUILD, ROOT, tenon


def weights(name, *shape, low=-1):
    values = np.random.default_rng(sum(name.encode())).uniform(low, 1, shape).ravel()
    sizes, numbers = ",".join(map(str, shape)), ",".join(f"{v:.3f}" for v in values)
    return f"float[{sizes}] {name} = {{{numbers}}}"


def save(folder, opset, text):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}'), path)
    return path


def feeds(*shape):
    rng = np.random.default_rng(0)
    return [{"x": rng.normal(size=(batch, *shape)).astype(np.float32)} for batch in (1, 3)]


def operators(path):
    return [node.op_type for node in judge.nodes(onnx.load(path).graph)]


NETWORK = f"""g (float[batch,3,9,8] x) => (float[batch,5] y) <
    {weights("w1", 4, 3, 3, 2)}, {weights("b1", 4)}, {weights("w2", 4, 1, 3, 3)},
    {weights("w3", 4, 4, 1, 1)}, {weights("gain", 4, 1, 1)}, {weights("w4", 4, 4, 1, 1)},
    {weights("w5", 5, 4)}, {weights("b5", 5)}> {{
  a = Conv<strides=[2,1], pads=[1,0,0,1]>(x, w1, b1)
  b = HardSwish(a)
  c = Conv<group=4, dilations=[2,1], pads=[2,1,2,1]>(b, w2)
  d = Add(b, c)
  e = MaxPool<kernel_shape=[2,3], pads=[0,1,1,0]>(d)
  mean = GlobalAveragePool(e)
  f = Conv(mean, w3)
  gate = Sigmoid(f)
  h = Mul(gate, e)
  i = Softmax<axis=1>(h)
  j = Conv(i, w4)
  k = Relu(j)
  l = Mul(k, gain)
  m = GlobalAveragePool(l)
  n = Flatten(m)
  y = Gemm<transB=1>(n, w5, b5) }}"""

ENCODER = f"""g (float[batch,2,4] x) => (float[batch,2,4] y) <
    {weights("scale", 4)}, {weights("shift", 4)}> {{
  a = LayerNormalization(x, scale, shift)
  b = Gelu(a)
  y = Softmax(b) }}"""

BRANCHES = """g (float[batch,4] x) => (float[batch,4] y) <int64 n = {3}, float zero = {0}> {
  a = Relu(x)
  total = ReduceSum<keepdims=0>(x)
  positive = Greater(total, zero)
  b = If(positive) <
    then_branch = t () => (float[batch,4] p) { s = Sin(a)  u = Neg(s)  p = Add(u, s) },
    else_branch = e () => (float[batch,4] q) { q = Cos(x) }>
  y = Loop(n, , b) <body = l (int64 i, bool go, float[batch,4] v) => (bool on, float[batch,4] w) {
    on = Identity(go)  m = Sin(v)  w = Add(m, a) }> }"""


def convert(*arguments):
    command = [BUILD / "examples" / "npu_converter", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_the_example_converts_a_network(tmp_path):
    model = save(tmp_path, 17, NETWORK)
    run = convert(model, tmp_path / "out", 3)
    assert run.returncode == 0, run.stderr
    assert judge.verdict(model, tmp_path / "out.onnx", feeds(3, 9, 8)) == "ok"
    host, *kernels = (tmp_path / "out.npu").read_text().split("\nkernel ")
    assert len(kernels) == 3
    assert "Softmax" in host
    assert not re.search("Conv|Pool|Gemm|Hard|Relu|Add|Mul", host)
    assert re.search("Conv .* activation=relu", kernels[1])
    # Ten buffers of up to 3 x 4 x 8 x 4 floats take turns in the room of three.
    assert int(re.search(r"scratch (\d+)", kernels[0])[1]) <= 3 * 1536 + 1088


def test_the_example_refuses_what_it_cannot_plan(tmp_path):
    text = "g (float[1,n] x) => (float[1,n] y) { y = Relu(x) }"
    run = convert(save(tmp_path, 17, text), tmp_path / "out")
    assert run.returncode == 1
    assert "no buffer can be planned for %x" in run.stderr
    assert convert().returncode == 2


def test_the_default_pipeline_respects_the_target(tmp_path):
    model, result = save(tmp_path, 20, ENCODER), tmp_path / "out.onnx"
    banned = {"Gelu", "LayerNormalization", "Softmax"}
    tenon(
        "opt", model, "-o", result, "--passes", f"legalize{{illegal=[{','.join(banned)}]}},default"
    )
    assert not banned & set(operators(result))
    assert judge.verdict(model, result, feeds(2, 4)) == "ok"
    tenon("opt", result, "-o", tmp_path / "again.onnx")
    assert not banned & set(operators(tmp_path / "again.onnx"))


@pytest.mark.parametrize(
    ("text", "shape"), [(NETWORK, (3, 9, 8)), (BRANCHES, (4,))], ids=["a", "b"]
)
def test_parts_run_before_and_after_inlining(tmp_path, text, shape):
    model, parts, result = save(tmp_path, 17, text), tmp_path / "parts.onnx", tmp_path / "out.onnx"
    kinds = sorted(set(operators(model)))
    for seed in range(3):
        accepted = ",".join(random.Random(seed).sample(kinds, len(kinds) * 2 // 3))
        tenon("opt", model, "-o", parts, "--passes", f"partition{{accept=[{accepted}]}}")
        assert onnx.load(parts).functions
        assert judge.verdict(model, parts, feeds(*shape)) == "ok"
        tenon("opt", parts, "-o", result, "--passes", "inline-functions")
        assert not onnx.load(result).functions
        assert judge.verdict(model, result, feeds(*shape)) == "ok"


def test_repair_mends_the_concat(tmp_path):
    model = ROOT / "tests" / "cases" / "onnx" / "concat_rank_mismatch.onnxtxt"
    assert "'repair' can mend this" in tenon("verify", model, status=1).stderr
    assert "Concat(%first, %second)" in tenon("print", model).stdout
    run = tenon("opt", model, "-o", tmp_path / "out.onnx", "--passes", "repair")
    assert "took the Unsqueeze %first off input 0" in run.stderr
    inputs = {"x": np.arange(6), "rows": np.array([3])}
    assert judge.Runner(tmp_path / "out.onnx")(inputs)[0].shape == (3, 2)


def test_stats_show_the_cost(tmp_path):
    text = f"g (float[2,4] x) => (float[2,3] y) <{weights('w', 4, 3)}> {{ y = MatMul(x, w) }}"
    out = tenon("opt", save(tmp_path, 17, text), "-o", tmp_path / "out.onnx", "--stats").stdout
    assert "parameters     12 (48 B)\nmultiply-adds  24\npeak memory    56 B\n" in out
