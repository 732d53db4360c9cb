"""What a file says of its values by name is still there, and true, after the default pipeline."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from command import tenon

needs_devices = pytest.mark.skipif(
    "device_configurations" not in onnx.NodeProto.DESCRIPTOR.fields_by_name,
    reason="it needs a newer ONNX",
)
W = "float[2,2] w = {0.3, 0.7, -1.1, 1.3}"
PARAMETERS = "float s = {0.5}, float t = {0.5}"


def parse(text):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "local": 1]>\n{text}')


def optimize(model, folder, *flags):
    """Goes by way of `.tir`, which must carry the references too."""
    onnx.save(model, folder / "in.onnx")
    tenon("opt", folder / "in.onnx", "-o", folder / "middle.tir", "--passes", "none")
    run = tenon("opt", folder / "middle.tir", "-o", folder / "out.onnx", *flags)
    return onnx.load(folder / "out.onnx").graph, run.stderr


def annotate(graph, **scales):
    for tensor, scale in scales.items():
        annotation = graph.quantization_annotation.add(tensor_name=tensor)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)


def scales(graph):
    return {
        a.tensor_name: a.quant_parameter_tensor_names[0].value
        for a in graph.quantization_annotation
    }


def constants(graph):
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def wiring(graph):
    return [(n.op_type, list(n.input), list(n.output)) for n in graph.node]


def operators(graph):
    return [node.op_type for node in graph.node if node.op_type != "Constant"]


@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(x, w)  y = Mul(m, c)",
        "m = Mul(x, c)  y = MatMul(m, w)",
        "v = Transpose(w)  y = Add(x, v)",
        "m = Add(x, w)  y = Add(m, c)",
        "m = MatMul(x, w)  n = Mul(m, c)  y = Sub(n, w)",
        "m = Add(x, twin)  y = Mul(m, w)",
    ],
)
@pytest.mark.parametrize("holder", ["initializer", "node"])
def test_an_annotated_weight_stays_and_is_read(body, holder, tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y)
        <{W.replace(" w ", " twin ")}, float c = {{3}}, {PARAMETERS}, {W}> {{ {body} }}""")
    if holder == "node":
        weight = helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        model.graph.node.insert(0, weight)
    original = constants(model.graph)["w"]
    assert wiring(optimize(model, tmp_path)[0]) != wiring(model.graph)

    annotate(model.graph, w="t")
    graph, _ = optimize(model, tmp_path)
    assert scales(graph) == {"w": "t"}
    np.testing.assert_array_equal(constants(graph)["w"], original)
    assert constants(graph)["t"] == 0.5
    assert sum("w" in node.input for node in graph.node) == body.count("w)")


def test_equal_weights_and_equal_parameters_keep_their_own_annotations(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y)
        <{W}, {W.replace(" w ", " v ")}, {PARAMETERS}> {{ m = MatMul(x, w)  y = MatMul(m, v) }}""")
    annotate(model.graph, v="t", w="s")
    graph, _ = optimize(model, tmp_path)
    assert graph.quantization_annotation == model.graph.quantization_annotation
    assert set(constants(graph)) == {"w", "v", "s", "t"}
    assert operators(graph) == ["MatMul", "MatMul"]


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)  y = Mul(a, c)",
        "m = MatMul(x, w)  a = Transpose(m)  y = Mul(a, c)",
        "a = Mul(x, c)  y = MatMul(a, w)",
        "m = Transpose(x)  a = Relu(m)  y = Transpose(a)",
        "a = Transpose(x)  m = Relu(a)  y = Transpose(m)",
    ],
)
def test_an_annotated_activation_is_not_fused_away(body, tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y)
        <{W}, float c = {{3}}, {PARAMETERS}> {{ {body} }}""")
    assert len(optimize(model, tmp_path)[0].node) < len(model.graph.node)
    annotate(model.graph, a="s")
    graph, _ = optimize(model, tmp_path)
    assert scales(graph) == {"a": "s"}
    assert wiring(graph) == wiring(model.graph)


def test_an_annotation_follows_its_value(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}, float c = {{3}}, {PARAMETERS}> {{
        v = Transpose(w)  u = Neg(t)  m = MatMul(x, v)  r = Relu(m)  y = Identity(r) }}""")
    annotate(model.graph, v="u", r="s")
    graph, _ = optimize(model, tmp_path)
    assert operators(graph) == ["MatMul", "Relu"]
    assert scales(graph) == {"v": "u", "y": "s"}
    assert constants(graph)["u"] == -0.5


@pytest.mark.parametrize("is_decided", [False, True])
def test_an_annotation_in_a_branch(is_decided, tmp_path):
    model = parse(f"""g (float[2,2] x, bool b) => (float[2,2] y) <bool yes = {{1}}> {{
        y = If({"yes" if is_decided else "b"}) <
          then_branch = p () => (float[2,2] r) <{W}, float c = {{3}}, float s = {{0.5}}> {{
              m = MatMul(x, w)  r = Mul(m, c) }},
          else_branch = q () => (float[2,2] e) {{ e = Neg(x) }}> }}""")
    annotate(model.graph.node[0].attribute[0].g, w="s")
    graph, _ = optimize(model, tmp_path)
    if not is_decided:
        graph = next(a.g for a in graph.node[0].attribute if a.name == "then_branch")
    assert scales(graph) == {"w": "s"}
    assert operators(graph) == ["MatMul", "Mul"]
    assert constants(graph)["s"] == 0.5


def test_an_annotation_whose_parameter_is_gone_is_left_out(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { s = ReduceMax(x)  y = Relu(x) }")
    annotate(model.graph, y="s")
    assert scales(optimize(model, tmp_path)[0]) == {"y": "s"}
    graph, messages = optimize(model, tmp_path, "--keep-outputs", "y")
    assert scales(graph) == {}
    assert "the quantization annotation of 'y' is not written" in messages


def test_frozen_inputs_keep_their_annotations(tmp_path):
    model = parse(f"""g (float[2,2] x, float[2,2] w, float s) => (float[2,2] y)
        <{W}, float c = {{3}}, float s = {{0.5}}> {{ m = MatMul(x, w)  y = Mul(m, c) }}""")
    annotate(model.graph, w="s")
    graph, _ = optimize(model, tmp_path, "--freeze-initializers")
    assert (scales(graph), operators(graph)) == ({"w": "s"}, ["MatMul", "Mul"])
    assert constants(graph)["s"] == 0.5


def test_a_trained_weight_stays_when_inputs_are_frozen(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}, float c = {{3}}> {{
        m = MatMul(x, w)  n = Mul(m, c)  v = Neg(w)  y = Mul(n, v) }}""")
    step = parser.parse_graph("step () => (float[2,2] next) { next = Sub(w, y) }")
    model.training_info.append(helper.make_training_info(step, [("w", "next")], None, None))
    graph, _ = optimize(model, tmp_path, "--freeze-initializers")
    assert wiring(graph) == wiring(model.graph)


def test_what_a_gradient_names_stays(tmp_path):
    model = parse("""g (float[2] x) => (float[2] d) {
        a = Neg(x)  b = Neg(a)  loss = Mul(b, b)
        d = ai.onnx.preview.training.Gradient<xs=["a"], y="loss">(x) }""")
    model.opset_import.add(domain="ai.onnx.preview.training", version=1)
    assert wiring(optimize(model, tmp_path)[0]) == wiring(model.graph)


def shard(node, *names, stage=0):
    configuration = node.device_configurations.add(configuration_id="pair", pipeline_stage=stage)
    for axis, name in enumerate(names):
        spec = configuration.sharding_spec.add(tensor_name=name, device=[0, 1])
        spec.sharded_dim.add(axis=axis % 2).simple_sharding.add(num_shards=2)


def specs(node):
    (configuration,) = node.device_configurations
    return [(spec.tensor_name, spec.sharded_dim[0].axis) for spec in configuration.sharding_spec]


@needs_devices
def test_sharding_specs_follow_their_values(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}, {W.replace(" w ", " v ")}> {{
        a = Mul(x, w)  b = Identity(a)  m = MatMul(b, v)  y = Identity(m) }}""")
    shard(model.graph.node[2], "b", "v", "m")
    graph, _ = optimize(model, tmp_path)
    assert operators(graph) == ["Mul", "MatMul"]
    assert specs(graph.node[1]) == [("a", 0), ("w", 1), ("y", 0)]


@needs_devices
def test_references_survive_a_change_of_opset(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[1,2] y) <{W}, {PARAMETERS}> {{
        m = MatMul(x, w)  r = ReduceMax<axes=[0]>(m)  y = Identity(r) }}""")
    annotate(model.graph, w="s", r="t")
    shard(model.graph.node[1], "m", "r")
    graph, _ = optimize(model, tmp_path, "--opset", "18")
    assert scales(graph) == {"w": "s", "y": "t"}
    assert specs(graph.node[-1]) == [("m", 0), ("y", 1)]


@needs_devices
def test_specs_follow_the_lanes_of_a_loop(tmp_path):
    model = parse("""g (float[2] x, float[2] z, int64 n) => (float[2] y) {
        copy = Identity(z)
        unused, y = Loop(n, , x, copy) <body = b (int64 i, bool c, float[2] p, float[2] q)
            => (bool d, float[2] r, float[2] s) { d = Identity(c)  r = Neg(p)  s = Exp(q) }> }""")
    shard(model.graph.node[1], "x", "copy", "unused", "y")
    (loop,) = optimize(model, tmp_path)[0].node
    assert specs(loop) == [("z", 1), ("y", 1)]


@needs_devices
def test_merged_operands_keep_one_spec(tmp_path):
    model = parse("g (float[2,2] x) => (float[2,2] y) { a = Neg(x)  b = Neg(x)  y = Sub(a, b) }")
    shard(model.graph.node[2], "a", "b")
    assert specs(optimize(model, tmp_path)[0].node[1]) == [("a", 0)]


@needs_devices
def test_a_sharded_layer_may_get_other_weights(tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}, float c = {{3}}> {{
        m = MatMul(x, w)  y = Mul(m, c) }}""")
    shard(model.graph.node[0], "w", "m")
    (node,) = optimize(model, tmp_path)[0].node
    assert specs(node) == [("w", 0), ("y", 1)]


@needs_devices
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)  y = Add(a, x)",
        "a = Transpose(x)  m = Relu(a)  y = Transpose(m)",
        "a = Exp(x)  b = Exp(x)  y = Sub(a, b)",
        "a = local.F(x)  y = Relu(a)",
    ],
)
def test_a_sharded_node_is_not_fused_merged_or_inlined(body, tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}> {{ {body} }}
        <domain: "local", opset_import: ["": 17]> F (p) => (q) {{ q = Exp(p) }}""")
    assert operators(optimize(model, tmp_path)[0]) != operators(model.graph)
    shard(model.graph.node[0], "x", "a")
    graph, messages = optimize(model, tmp_path)
    assert wiring(graph) == wiring(model.graph)
    assert specs(graph.node[0]) == specs(model.graph.node[0])
    assert ("its annotation 'onnx.devices' would be lost" in messages) == ("local" in body)


@needs_devices
@pytest.mark.parametrize(("last", "expected"), [(1, {"Gemm": 1}), (2, {"MatMul": 1, "Add": 2})])
def test_nodes_fuse_only_within_a_stage(last, expected, tmp_path):
    model = parse(f"""g (float[2,2] x) => (float[2,2] y) <{W}> {{
        m = MatMul(x, w)  y = Add(m, x) }}""")
    shard(model.graph.node[0], stage=1)
    shard(model.graph.node[1], stage=last)
    nodes = optimize(model, tmp_path)[0].node
    assert {n.op_type: n.device_configurations[0].pipeline_stage for n in nodes} == expected
