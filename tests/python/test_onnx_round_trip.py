"""What ONNX's own test models lack: functions, sparse tensors, maps, training info, metadata."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper, parser

from command import tenon
from onnx_fields import assert_same

FLOAT = TensorProto.FLOAT
FIELD_99 = b"\x9a\x06\x05later"


def describe(message, text):
    message.doc_string = f'{text} \N{GREEK SMALL LETTER PI} "quoted"\nsecond line'
    if hasattr(message, "metadata_props"):
        for key in ["b", "a", "b"]:
            message.metadata_props.add(key=key, value=text + key)


def sparse(name):
    values = numpy_helper.from_array(np.array([1, 2], np.float32), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([0, 3])), [4])


def functions():
    return parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        main (float[n] x, bool c) => (float[n] y) {
          a = local.scale <factor = 2.0> (x, c)
          b = local.scale:fast (a)
          y = local.outer <by = 3.0> (b, c)
        }
        <domain: "local", opset_import: ["" : 18]>
        scale <factor, slope: float = 0.25> (x, c) => (y) {
          f = Constant <value_float: float = @factor> ()
          y = If (c) <
            then_branch = yes () => (float[n] p) { p = Mul (x, f) },
            else_branch = no () => (float[n] q) { q = LeakyRelu <alpha: float = @slope> (x) }
          >
        }
        <domain: "local", overload: "fast", opset_import: ["" : 18]>
        scale (x) => (y) { two = Constant <value_floats = [2.0]> ()  y = Mul (x, two) }
        <domain: "local", opset_import: ["local" : 1]>
        outer <by> (x, c) => (y) { y = local.scale <factor: float = @by> (x, c) }
    """)


def described_everywhere():
    model = functions()
    model.producer_name, model.producer_version, model.domain = "maker", "1.0", "org.example"
    model.model_version = 7
    graph, function = model.graph, model.functions[0]
    graph.initializer.append(numpy_helper.from_array(np.arange(2000, dtype=np.float32), "w"))
    graph.initializer.append(numpy_helper.from_array(np.array(True), "c"))
    graph.value_info.append(helper.make_tensor_value_info("a", FLOAT, ["n"]))
    graph.value_info.append(helper.make_tensor_value_info("w", FLOAT, [2000]))
    function.value_info.append(helper.make_tensor_value_info("x", FLOAT, ["n"]))
    function.value_info.append(helper.make_tensor_value_info("f", FLOAT, []))
    graph.node.append(helper.make_node("Constant", [], ["k"], "k", value=graph.initializer[0]))
    branch = function.node[1].attribute[0].g
    parts = [model, graph, function, branch, *branch.output, *branch.node, *function.node]
    parts += [*graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info]
    parts += [*function.value_info, *function.attribute_proto, *function.node[1].attribute]
    parts += [*graph.node[0].attribute, graph.node[-1].attribute[0].t]
    for index, part in enumerate(parts):
        describe(part, f"part {index}")
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    annotation = graph.quantization_annotation.add(tensor_name="a")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    model.configuration.add(name="pair", num_devices=2)
    graph.node[0].device_configurations.add(configuration_id="pair", pipeline_stage=1)
    return model


def containers():
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3, "vendor" : 2]>
        main (float[n,2] scores, map(string, float) counts, optional(seq(int8["$1",?])) maybe,
              sparse_tensor(float[3,"a b"]) thin)
          => (seq(map(int64, float)) zipped, float[1,2] dense, bool has, float[4] sum, float[] u) {
          zipped = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 4]> (scores)
          dense = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (counts)
          has = OptionalHasElement (maybe)
          sum = Add (weight, k)
          u, , v = vendor.Thing (thin, , handle)
        }
    """)
    graph = model.graph
    graph.sparse_initializer.append(sparse("weight"))
    graph.node.insert(0, helper.make_node("Constant", [], ["k"], sparse_value=sparse("named")))
    handle = graph.input.add(name="handle").type.opaque_type
    handle.domain, handle.name = "vendor", "Handle"
    branch = parser.parse_graph("g () => (float[n,2] r) { r = Neg (scores) }")
    attributes = {
        "graphs": [branch, branch],
        "one_graph": [branch],
        "raw": b"\xff\x00",
        "sparse": [sparse("s")],
        "tensors": [numpy_helper.from_array(np.arange(1000), "t")],
        "types": [graph.input[1].type],
        "odd": [float("inf"), float("nan"), -0.0, 1e-45],
    }
    graph.node[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    for kind in ["INTS", "FLOATS", "STRINGS", "TENSORS", "GRAPHS", "TYPE_PROTOS"]:
        graph.node[-1].attribute.add(name=f"no_{kind}", type=getattr(AttributeProto, kind))
    return model


def every_element_type():
    model = parser.parse_model('<ir_version: 13, opset_import: ["" : 25]> main () => () {}')
    for name, number in TensorProto.DataType.items()[1:]:
        for size in [0, 3, 2501]:
            values = np.arange(size) % 2
            if number == TensorProto.STRING:
                values = [str(value).encode() for value in values]
            else:
                values = (values + (name == "FLOAT8E8M0")).astype(
                    helper.tensor_dtype_to_np_dtype(number)
                )
                model.graph.initializer.append(numpy_helper.from_array(values, f"raw{name}{size}"))
            model.graph.initializer.append(
                helper.make_tensor(f"{name}{size}", number, [size], values)
            )
    return model


def training():
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        main (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] rate = {3, 3}> {
          square = Mul (w, w)
          hidden = Add (x, square)
          y = Relu (hidden)
        }
    """)
    step = parser.parse_graph(
        "step () => (float[2] next) { d = Mul (hidden, rate) next = Sub (w, d) }"
    )
    model.training_info.append(helper.make_training_info(step, [("w", "next")], None, None))
    return model


def optimize(model, folder, *flags, suffix=".onnx"):
    onnx.save(model, folder / "in.onnx")
    tenon("opt", folder / "in.onnx", "-o", folder / f"middle{suffix}", *flags)
    tenon("opt", folder / f"middle{suffix}", "-o", folder / "out.onnx", "--passes", "none")
    return onnx.load(folder / "out.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".tir"])
@pytest.mark.parametrize(
    "make", [functions, described_everywhere, containers, every_element_type, training]
)
def test_all_fields_survive(make, suffix, tmp_path):
    assert_same(make(), optimize(make(), tmp_path, "--passes", "none", suffix=suffix))


def test_optimizing_keeps_what_training_reads_and_updates(tmp_path):
    result = optimize(training(), tmp_path)
    result.graph.ClearField("value_info")
    assert_same(training(), result)


def test_text_reads_back(tmp_path):
    model = functions()
    numbers = np.random.default_rng(0).normal(size=5) * 100
    for kind in [np.float32, np.float64, np.int8, np.uint64, np.bool_]:
        array = (abs(numbers) if kind == np.uint64 else numbers).astype(kind)
        model.graph.initializer.append(numpy_helper.from_array(array, f"a {kind.__name__}"))
    assert_same(model, optimize(model, tmp_path, "--passes", "none", suffix=".onnxtxt"))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (containers, "sparse tensors"),
        (every_element_type, "tensors of f16"),
        (training, "training"),
    ],
)
def test_text_that_would_not_read_back_is_refused(make, reason, tmp_path):
    onnx.save(make(), tmp_path / "in.onnx")
    output = tmp_path / "out.onnxtxt"
    run = tenon("opt", tmp_path / "in.onnx", "-o", output, "--passes", "none", status=1)
    assert reason in run.stderr
    assert not output.exists()


def test_text_warns_of_the_metadata_that_it_drops(tmp_path):
    model = functions()
    describe(model.graph.node[0], "node")
    onnx.save(model, tmp_path / "in.onnx")
    run = tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnxtxt", "--passes", "none")
    assert "text-drops-metadata" in run.stderr


@pytest.mark.parametrize("through_tir", [False, True])
def test_fields_that_onnx_does_not_define_are_kept(through_tir, tmp_path):
    def holders(model):
        graph = model.graph
        found = [model, graph, model.functions[0], graph.node[0], graph.node[0].attribute[0]]
        found += [*model.opset_import, *model.functions[0].opset_import]
        found += [*model.metadata_props, *graph.node[0].metadata_props]
        for info in [graph.input[0], graph.output[0], graph.value_info[0]]:
            tensor = info.type.tensor_type
            found += [info, info.type, tensor, tensor.shape, *tensor.shape.dim]
        return [*found, *graph.initializer]

    model = functions()
    for described in [model, model.graph.node[0]]:
        describe(described, "text")
    model.graph.value_info.append(helper.make_tensor_value_info("a", FLOAT, ["n"]))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2000, np.float32), "w"))
    for holder in holders(model):
        holder.MergeFromString(FIELD_99)
    onnx.save(model, tmp_path / "in.onnx")
    steps = ["in.onnx", *(["middle.tir"] if through_tir else []), "out.onnx"]
    for source, result in itertools.pairwise(steps):
        tenon("opt", tmp_path / source, "-o", tmp_path / result, "--passes", "none")
    for holder in holders(onnx.load(tmp_path / "out.onnx")):
        assert holder.SerializeToString().endswith(FIELD_99), type(holder)


def test_unknown_fields_stay_with_their_entry_and_make_a_type(tmp_path):
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "vendor" : 1]>
        main (float[2] x) => (float[2] y) <float[2] a> { a = vendor.Make (x)  y = vendor.Use (a) }
    """)
    graph = model.graph
    describe(model, "text")
    model.metadata_props[2].MergeFromString(FIELD_99)
    for info in [graph.input[0], graph.value_info[0]]:
        info.type.ParseFromString(FIELD_99)
    onnx.save(model, tmp_path / "in.onnx")
    tenon("opt", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--passes", "none")

    def parts(model):
        found = [*model.metadata_props, *model.graph.input, *model.graph.value_info]
        return [part.SerializeToString() for part in found]

    assert parts(onnx.load(tmp_path / "out.onnx")) == parts(model)
