"""The command on `.pt2` archives. tests/python_package has those that PyTorch itself writes."""

import json
import zipfile

import numpy as np
import onnx
import pytest

import judge
import pt2_file
from command import tenon
from limits import peak_memory
from pt2_file import Graph, Program, affine, guarded, meta

MODEL = "models/model.json"
INDEX = "data/weights/model_weights_config.json"
SIZE = "L['x'].size()[0]"


class Converted:
    def __init__(self, source, *flags):
        self.path = source.with_suffix(".onnx")
        self.stderr = tenon("opt", source, "-o", self.path, *flags).stderr
        self.graph = onnx.load(self.path).graph
        self.operators = [node.op_type for node in self.graph.node]

    def __call__(self, *inputs):
        arrays = (x if isinstance(x, np.ndarray) else np.array(x, np.float32) for x in inputs)
        feed = dict(zip((each.name for each in self.graph.input), arrays, strict=True))
        return [y.tolist() for y in judge.session(self.path).run(None, feed)]

    def sizes(self):
        shapes = {each.name: each.type.tensor_type.shape.dim for each in self.graph.input}
        return {name: [d.dim_param or d.dim_value for d in dims] for name, dims in shapes.items()}


@pytest.fixture
def save(tmp_path):
    def write(program, **options):
        files = program if isinstance(program, dict) else program.files()
        return pt2_file.save(tmp_path / "model.pt2", files, **options)

    return write


@pytest.fixture
def convert(save):
    return lambda program, *flags, **options: Converted(save(program, **options), *flags)


@pytest.fixture
def refusal(save, tmp_path):
    def run(program, *flags):
        return tenon("opt", save(program), "-o", tmp_path / "o.onnx", *flags, status=1).stderr

    return run


@pytest.mark.parametrize("folder", ["model/", "", "a/b c/"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_converts_however_it_was_zipped(convert, folder, compression):
    model = convert(affine(), folder=folder, compression=compression)
    assert model.sizes() == {"x": ["s0", 3]}
    assert model([[1, 0, 1]]) == [[[12, 28]]]
    assert model(np.zeros((0, 3), np.float32)) == [[]]


def test_print_and_verify_show_the_program_with_its_source_lines(save):
    program = affine()
    program.nodes[0]["metadata"] = {
        "stack_trace": 'File "net.py", line 12, in forward\n    return self.fc(x)\n'
        '  File "/lib/site-packages/torch/nn/modules/linear.py", line 134, in forward',
        "nn_module_stack": "L__self__,,Net;L__self__fc,fc,torch.nn.modules.linear.Linear",
    }
    tenon("verify", source := save(program))
    (line,) = (line for line in tenon("print", source).stdout.split("\n") if "aten::" in line)
    assert "aten::linear(%x, %fc.weight, %fc.bias)" in line
    assert all(part in line for part in ('"fc"', "net.py", "12"))


def test_an_archive_cannot_be_written(save, tmp_path):
    run = tenon("opt", save(affine()), "-o", tmp_path / "out.pt2", status=2)
    assert "a .pt2 archive can only be read" in run.stderr


def test_strided_and_tied_weights_have_their_own_elements(convert):
    program = pt2_file.strided()
    assert convert(program)() == [view.tolist() for view in program.expected.values()]


def test_a_write_to_overlapping_weights_is_refused(refusal):
    p = pt2_file.strided()
    row = p.call("aten.select.int", [6], self=p.outputs["whole"], dim=0, index=1)
    p.call("aten.add_.Tensor", [6], self=row, other=1)
    assert "overlap in memory" in refusal(p)


@pytest.mark.parametrize("is_strided", [False, True])
def test_weights_stay_mapped(save, tmp_path, is_strided):
    def peak(count):
        p = Program()
        x = p.argument("x", [2, 3, 1024])
        for i in range(count):
            storage = np.random.default_rng(i).random((1024, 1024), np.float32)
            w = p.weight(f"w{i}", storage.T if is_strided else storage, storage)
            x = p.call("aten.linear.default", [2, 3, 1024], input=x, weight=w)
        return peak_memory("opt", save(p.returning(x)), "-o", tmp_path / "out.onnx")

    assert peak(16) - peak(2) < 16 << 20


def test_nested_names_and_a_relation_between_sizes(convert):
    model = convert(pt2_file.cached())
    assert model.sizes() == {"state.past": ["s0"], "state.new.0": ["s1"], "mask": ["s0+s1"]}
    assert [each.name for each in model.graph.output] == ["mask_", "more.1"]
    assert model.operators == ["Concat", "Mul"]
    assert model([], [3], [2]) == [[6], [3]]


def test_a_write_through_a_reshape_reaches_the_input(convert):
    assert convert(pt2_file.assorted())([[1, 2, 3, 4]]) == [[[-6, -8]]]


def test_control_flow(convert):
    branch = convert(pt2_file.branch())
    assert (branch([1, 2]), branch([1, -2, -3])) == ([[-1, -2]], [[1, 2, 3]])
    doubling = convert(pt2_file.doubling())
    assert (doubling([10, 20]), doubling([100, 1])) == ([[40, 80]], [[100, 1]])
    assert convert(pt2_file.running_sum())([1, 1], [[1, 2], [3, 4]]) == [[5, 7], [[2, 3], [5, 7]]]


@pytest.mark.parametrize(
    ("program", "passes", "fails", "text"),
    [
        (guarded(most=8), 1, 9, "x.shape[0] <= 8"),
        (guarded(least=5), 5, 4, "x.shape[0] >= 5"),
        (guarded(f"{SIZE} > 5"), 6, 5, "x.shape[0] > 5"),
        (guarded(f"({SIZE} % 2) == 0"), 0, 3, "(x.shape[0] % 2) == 0"),
        (guarded(f"{SIZE}*{SIZE} != 10201"), 1, 101, "!= 10201"),
        (guarded(f"math.trunc(0.5*float({SIZE})) < 500"), 999, 1000, "< 500"),
        (guarded(f"{SIZE} != 1"), 2, 1, "!= 1"),
        (guarded(f"{SIZE} // 2 != 1"), 4, 3, "!= 1"),
        (guarded(f"{SIZE} % 1000 != 0"), 999, 1000, "!= 0"),
        (guarded(f"{SIZE}*{SIZE} % 1009 != 576"), 25, 985, "!= 576"),
        (guarded(f"{SIZE} // 500 != {SIZE} // 499 + {SIZE} // 9999 - 1"), 9, 499, "// 499"),
        (guarded(f"1000000*{SIZE} <= 2147483647"), 2147, 2148, "<= 2147483647"),
        (guarded("L['flat_args'][0].size()[0] < 7 or False"), 6, 7, "< 7"),
    ],
)
def test_a_condition_on_sizes_is_checked(convert, program, passes, fails, text):
    model = convert(program)
    assert "torch-export-condition" in model.stderr
    assert text in model.stderr
    assert model([1] * passes) == [[-1] * passes]
    with pytest.raises(Exception, match=r"tenon\.check"):
        model([1] * fails)
    trusting = convert(program, "--assume", "declared-shapes")
    assert (trusting.operators, "warning" in trusting.stderr) == (["Neg"], False)


@pytest.mark.parametrize(
    "guard",
    [
        f"{SIZE} != 9223372036854775807",
        f"(6*{SIZE}) % (2*{SIZE}) == 0",
        f"{SIZE} % ({SIZE}*{SIZE}) != 0",
        f"{SIZE} // 2 <= {SIZE} or {SIZE} > 7",
        f"max(1, {SIZE}) <= 2*{SIZE}",
        "L['x'].stride()[0] == 1",
    ],
)
def test_a_guard_that_says_nothing_of_the_result_is_dropped(convert, guard):
    model = convert(guarded(guard))
    assert (model.operators, "warning" in model.stderr) == (["Neg"], False)


def test_a_guard_that_an_operator_enforces_is_dropped(convert):
    p = guarded(f"{SIZE} % 2 == 0")
    pairs = p.call("aten.view.default", ["FloorDiv(s0, 2)", 2], self=p.outputs, size=[-1, 2])
    assert convert(p).operators != ["Neg"], "one that does not run enforces nothing"
    assert sorted(convert(p.returning(pairs)).operators) == ["Neg", "Reshape"]


def test_a_reshape_that_may_be_merged_enforces_nothing(convert):
    p = guarded(f"{SIZE} % 2 == 0")
    pairs = p.call("aten.view.default", ["FloorDiv(s0, 2)", 2], self=p.outputs, size=[-1, 2])
    flat = p.call("aten.view.default", ["2*FloorDiv(s0, 2)"], self=pairs, size=[-1])
    with pytest.raises(Exception, match=r"tenon\.check"):
        convert(p.returning(flat))([1, 2, 3])


def test_a_guard_that_an_earlier_check_implies_is_dropped(convert):
    model = convert(guarded(f"{SIZE} < 20", f"{SIZE} != 9", most=8))
    assert model.stderr.count("torch-export-condition") == 1


def test_an_int_may_be_negative(convert):
    p = guarded("L['n'] >= 0")
    n = p.argument("n", "sym_int")
    document = p.document()
    document["graph_module"]["graph"]["sym_int_values"] = {n: pt2_file.size("s1")}
    model = convert(p.files() | {MODEL: json.dumps(document)})
    assert model([1], np.array(0)) == [[-1]]
    with pytest.raises(Exception, match=r"tenon\.check"):
        model([1], np.array(-1))


WIDTH = "L['x'].size()[2]"
HALF = f"(1 + ({WIDTH} - 3) // 2)"


def test_what_a_convolution_asks_of_its_tensors_is_dropped(convert):
    guards = [f"{WIDTH} >= 3", f"{HALF} != 1", f"max(1, {HALF}) > 1", f"2*{HALF} <= 2147483647"]
    model = convert(pt2_file.halving(*guards, f"{SIZE} % ({SIZE}*{HALF}) != 0", least=5))
    assert model.operators == ["Conv"]
    assert model([[[1, 2, 3]]]) == [[[[6], [6]]]]


@pytest.mark.parametrize(
    "guard", [f"{WIDTH} > 3", f"{WIDTH} != 3", f"{HALF} > 1", f"{WIDTH} // 2 != 1"]
)
def test_another_question_about_those_sizes_is_checked(convert, guard):
    with pytest.raises(Exception, match=r"tenon\.check"):
        convert(pt2_file.halving(guard, least=5))([[[1, 2, 3]]])


def test_a_multiple_of_a_symbol_is_checked(convert):
    p = Program()
    model = convert(
        p.returning(p.call("aten.neg.default", ["2*s0"], self=p.argument("x", ["2*s0"])))
    )
    assert model([1, 2]) == [[-1, -2]]
    with pytest.raises(Exception, match=r"x\.shape\[0\] % 2 == 0"):
        model([1, 2, 3])


def test_an_assertion_on_data_is_checked(convert):
    model = convert(pt2_file.counted())
    assert model(np.array(3)) == [[0, 1, 2]]
    with pytest.raises(Exception, match="u0 <= 4"):
        model(np.array(5))


def test_a_guard_that_cannot_be_read_needs_a_promise(convert, refusal):
    program = guarded(f"__import__('os').getpid() > {SIZE}")
    assert "cannot be computed" in refusal(program)
    assert convert(program, "--assume", "declared-shapes").operators == ["Neg"]


def test_input_shapes_must_fit_the_program(convert, refusal):
    named = convert(
        pt2_file.cached(), "--input-shape", "state.past=4", "--dynamic-axes", "state.new=0:seq"
    )
    assert named.sizes() == {"state.past": [4], "state.new.0": ["seq"], "mask": ["seq+4"]}
    assert convert(guarded(most=8), "--input-shape", "x=8").operators == ["Neg"]
    assert "never holds" in refusal(guarded(most=8), "--input-shape", "x=9")
    assert "exported with the size 3" in refusal(affine(), "--dynamic-axes", "x=1:width")
    assert "exported with the size 3" in refusal(affine(), "--input-shape", "x=2,4")
    assert "exported with the size s0+s1" in refusal(pt2_file.cached(), "--input-shape", "mask=4")


def test_all_unsupported_operators_are_listed(refusal):
    p = Program()
    x = p.call("mine.twist.default", [2], x=p.argument("x", [2]))
    x = p.call("higher_order.associative_scan", [2], pt2_file.unary("neg", [2]), [x])
    p.call("math.gamma", "sym_float", x=2.5)
    stderr = refusal(p.returning(x))
    for name in ("mine::twist", "higher_order::associative_scan", "python::gamma"):
        assert f"the operator {name} is not supported" in stderr


def edited(old, new, entry=MODEL, program=affine):
    files = program().files()
    assert old in files[entry]
    return files | {entry: files[entry].replace(old, new)}


def without(entry):
    return {name: content for name, content in affine().files().items() if name != entry}


def nested_wrappers(depth):
    inner = pt2_file.unary("neg", [2])
    for outer in [*(Graph() for _ in range(depth)), Program()]:
        x = outer.argument("x", [2]) if isinstance(outer, Program) else outer.input([2])
        wrapped = outer.call("higher_order.wrap_with_set_grad_enabled", [2], False, inner, x)
        inner = outer.returning(wrapped)
    return inner


def expanded():
    p, one = Program(), np.ones(1, np.float32)
    return p.returning(p.weight("w", np.broadcast_to(one, (1 << 20, 1 << 20)), one))


def with_input(type_):
    p = Program()
    return p.returning(p.argument("x", type_))


def nested_tuples(depth):
    return (nested_tuples(depth - 1),) if depth else [2]


BIAS = '"sizes": [{"as_int": 2}]'
REFUSALS = {
    "version 9 of PyTorch's schema": edited('"major":8', '"major":9'),
    "'fc.weight' in 'data/weights/weight_0' is a pickle": edited("false", "true", INDEX),
    "the object 'fc.weight' is a pickle": edited("parameter", "custom_obj"),
    "'data/weights/model.pt' is a pickle": affine().files() | {"data/weights/model.pt": ""},
    "'serialized_state_dict.pt' are a pickle": {"serialized_exported_program.json": "{}"},
    "'data.pkl' is a pickle": {"data.pkl": ""},
    "a zip archive, and no .pt2 file": {"model.onnx": ""},
    "big-endian": affine().files() | {"byteorder": "big"},
    "has no program": without(MODEL),
    "several programs": without(MODEL) | {"models/a.json": "", "models/b.json": ""},
    "lacks the entry 'data/weights/weight_1'": without("data/weights/weight_1"),
    "the weight 'fc.bias' is missing": edited("fc.bias", "other", INDEX),
    "has 4 bytes, which is too few": affine().files() | {"data/weights/weight_1": "1234"},
    "impossible sizes or strides": edited(BIAS, '"sizes": [{"as_int": -2}]', INDEX),
    "is f32[1], but the graph needs f32[2]": edited(BIAS, '"sizes": [{"as_int": 1}]', INDEX),
    "the dtype with the number 77": edited('"dtype": 7', '"dtype": 77', INDEX),
    "only dense ones": with_input(meta([2], layout=1)),
    "neither a tensor nor an int": with_input("sym_float"),
    "a size is negative": with_input([-1]),
    "is no valid JSON": edited("}", ""),
    "'nodes' lacks 'target'": edited("target", "other"),
    "'target' is not a string": edited('"torch.ops.aten.linear.default"', "1"),
    "the operator 'a b' is not supported": edited("torch.ops.aten.linear.default", "a b"),
    "aten::linear has no argument 'gain'": edited('"name":"bias"', '"name":"gain"'),
    "aten::linear lacks its argument 'weight'": edited('"name":"weight"', '"name":"bias"'),
    "the kind 'as_magic'": edited('"bias","arg":{"as_tensor"', '"bias","arg":{"as_magic"'),
    "'v9' is not defined": edited('"v1"}}}],"outputs"', '"v9"}}}],"outputs"'),
    "'v0' is defined twice": edited('"v3"}}]}]', '"v0"}}]}]'),
    "computes gradients": edited("user_output", "gradient_to_parameter"),
    "does not describe each output": edited('{"user_output":{}}', ""),
    "cond has too few arguments": edited("aten.linear.default", "higher_order.cond"),
    "nests deeper than the limit of 1024": affine().files() | {MODEL: "[" * 100_000},
    "graphs nest deeper than the limit of 64": nested_wrappers(64),
    "outputs nest deeper than the limit of 64": with_input(nested_tuples(64)),
    "more axes than the limit of 256": with_input([1] * 257),
    "more symbolic sizes than the limit": with_input(tuple([f"s{i}"] for i in range(2002))),
    "more guards than the limit": guarded(*["True"] * 10_001),
    "would pass the limit of 256 MiB": expanded(),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(refusal, message):
    assert message in refusal(REFUSALS[message])


def test_too_many_json_values_are_refused_before_any_is_made(refusal):
    files = affine().files() | {MODEL: "[" + "0," * 20_000_000}
    assert "more values than the limit" in refusal(files)


def test_a_damaged_archive_is_refused(save):
    source = save(affine())
    whole = source.read_bytes()
    source.write_bytes(whole[:-30])
    assert "damaged or cut short" in tenon("verify", source, status=1).stderr
    source.write_bytes(whole.replace(np.float32(20).tobytes(), np.float32(21).tobytes()))
    assert "weight_1': CRC error" in tenon("verify", source, status=1).stderr


def test_a_write_to_a_buffer_is_no_output(convert):
    files = affine().files()
    document = json.loads(files[MODEL])
    module = document["graph_module"]
    module["graph"]["outputs"] *= 2
    module["signature"]["output_specs"].insert(0, {"buffer_mutation": {"buffer_name": "fc.bias"}})
    model = convert(files | {MODEL: json.dumps(document)})
    assert "writes to 'fc.bias'" in model.stderr
    assert model([[1, 0, 1]]) == [[[12, 28]]]
