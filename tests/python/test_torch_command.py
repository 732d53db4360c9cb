"""`tenon` on TorchScript text: the cases of tests/cases/torch, weights, flags and refusals."""

import fnmatch
import re

import numpy as np
import onnx
import pytest

import judge
import safetensors_file
from command import ROOT, tenon

CASES = ROOT / "tests/cases/torch"
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
WEIGHTS = {"fc.weight": np.ones((4, 3), np.float32), "fc.bias": np.arange(4, dtype=np.float32)}
LINEAR = """graph(%self : __torch__.Net, %x.1 : Float(2, 3)):
  %fc : __torch__.Linear = prim::GetAttr[name="fc"](%self)
  %weight : Tensor = prim::GetAttr[name="weight"](%fc)
  %bias : Tensor = prim::GetAttr[name="bias"](%fc)
  %y : Float(2, 4) = aten::linear(%x.1, %weight, %bias) # net.py:7:0
  return (%y)
"""


def graph(*lines, inputs="%x : Float(2, 3)"):
    """A graph that returns %y, with some constants at hand."""
    constants = [f"%{n} : int = prim::Constant[value={n}]()" for n in range(3)]
    constants += ["%none : NoneType = prim::Constant()", "%true : bool = prim::Constant[value=1]()"]
    return "\n".join([f"graph({inputs}):", *constants, *lines, "return (%y)"])


class Converter:
    def __init__(self, folder):
        self.folder = folder
        self.output = folder / "model.onnx"

    def run(self, source, *flags, weights=None, metadata=None, status=0):
        if isinstance(source, str):
            (self.folder / "model.ir").write_text(source)
            source = "model.ir"
        if weights is not None:
            saved = safetensors_file.save(self.folder / "w.safetensors", weights, metadata)
            flags = (*flags, "--weights", saved)
        return tenon(
            "opt", source, "-o", self.output, *flags, status=status, cwd=self.folder
        ).stderr

    def __call__(self, source, *flags, **options):
        self.log = self.run(source, *flags, **options)
        run = judge.Runner(self.output)
        self.inputs = {value.name: value.shape for value in run.plain.get_inputs()}
        self.outputs = [value.name for value in run.plain.get_outputs()]
        return lambda *values: run(dict(zip(self.inputs, values, strict=True)))

    def refusal(self, source, *flags, **options):
        log = self.run(source, *flags, status=1, **options)
        assert not self.output.exists()
        return log


@pytest.fixture
def convert(tmp_path):
    return Converter(tmp_path)


def lowered(tmp_path, case, passes):
    tenon("opt", CASES / case, "--passes", passes, "-o", tmp_path / "out.tir")
    return (tmp_path / "out.tir").read_text()


def test_block_returns_too_few():
    log = tenon("verify", CASES / "block_returns_too_few.ir", status=1).stderr
    assert "has 1 output, but its block returns 0 values" in log
    assert "model.py:31" in log


def test_list_of_tuples_traced(convert):
    model = convert(CASES / "list_of_tuples_traced.ir")
    assert list(convert.inputs) == ["samples.0.0", "samples.0.1", "samples.1.0", "samples.1.1"]
    np.testing.assert_array_equal(model(X, X + 1, X + 2, X + 3), [[X * (X + 1), (X + 2) * (X + 3)]])
    assert not any("Sequence" in node.op_type for node in onnx.load(convert.output).graph.node)


def test_list_of_tuples_scripted(convert, tmp_path):
    model = convert(CASES / "list_of_tuples_scripted.ir")
    assert list(convert.inputs) == ["samples.0", "samples.1"]
    for count in (1, 3):
        images, weights = [X + i for i in range(count)], [X * i for i in range(count)]
        np.testing.assert_array_equal(model(images, weights)[0], np.multiply(images, weights))
    assert "aten::append" in lowered(tmp_path, "list_of_tuples_scripted.ir", "dce")


def test_nested_tuples_in_loop(convert, tmp_path):
    model = convert(CASES / "nested_tuples_in_loop.ir", "--input-shape", "x=2,3")
    for x, trips in ((X, 0), (X, 4), (-X, 3)):
        a, b, c = x, x * 2, x * 3
        for _ in range(trips):
            a, b, c = (a + b, c, a) if a.sum() > 0 else (b, a - c, c)
        np.testing.assert_array_equal(model(x, np.array(trips)), [a, b, c])
    (loop,) = (node for node in onnx.load(convert.output).graph.node if node.op_type == "Loop")
    (branch,) = (node for node in loop.attribute[0].g.node if node.op_type == "If")
    assert len(loop.output) == len(branch.output) == 3
    assert "Tuple" not in lowered(tmp_path, "nested_tuples_in_loop.ir", "lower-tuples,dce")


def test_reshape_by_tensor(convert):
    model = convert(CASES / "reshape_by_tensor.ir")
    assert model(np.arange(6), np.array([3]))[0].shape == (3, 2)
    assert model(np.arange(6), np.array([2]))[0].shape == (2, 3)


def test_dict_of_mixed_tensor_types(convert):
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 2, 3, 4)
    results = convert(CASES / "dict_of_mixed_tensor_types.ir")(x)
    assert convert.outputs == ["a", "b"]
    np.testing.assert_array_equal(results, [x, np.maximum(x, 0)])


def test_dict_value_type_too_narrow(convert):
    log = convert.refusal(CASES / "dict_value_type_too_narrow.ir")
    assert "entry 'b' is any[*], but the dict holds f32[1,2,3,4]" in log
    assert "the join of its entries' types: any[*]" in log


def test_write_through_view(convert, tmp_path):
    np.testing.assert_array_equal(convert(CASES / "write_through_view.ir")(X), [X + 1])
    assert "the input 'x' has no known rank, and is taken to be float32" in convert.log
    assert "aten::add_" in lowered(tmp_path, "write_through_view.ir", "dce,cse,fold")


def test_weights_keep_their_names_and_sizes_stay_unless_marked(convert):
    np.testing.assert_array_equal(convert(LINEAR, weights=WEIGHTS)(X)[0][1], [6, 7, 8, 9])
    assert convert.inputs == {"x": [2, 3]}
    assert {tensor.name for tensor in onnx.load(convert.output).graph.initializer} == set(WEIGHTS)
    model = convert(LINEAR, "--dynamic-axes", "x=0:batch", "--opset", 13, weights=WEIGHTS)
    assert convert.inputs == {"x": ["batch", 3]}
    assert model(X[:1])[0].shape == (1, 4)
    assert onnx.load(convert.output).opset_import[0].version == 13


def test_a_tied_weight_is_found_through_the_metadata(convert):
    weights = {"other": WEIGHTS["fc.weight"], "fc.bias": WEIGHTS["fc.bias"]}
    model = convert(LINEAR, weights=weights, metadata={"fc.weight": "other"})
    np.testing.assert_array_equal(model(X)[0][1], [6, 7, 8, 9])


def test_the_graph_of_a_failed_export(convert):
    log = """Torch IR graph at exception: graph(%0 : Float(2, 3), %fc.weight : Float(4, 3)):
      %1 : Long(device=cpu) = prim::Constant[value={0}]()
      %2 : Long(device=cpu) = prim::Constant[value={-1}]()
      %none : NoneType = prim::Constant()
      %3 : Float(2, 4) = aten::linear(%0, %fc.weight, %none), scope: Net::/Linear::fc
      %4 : Long(device=cpu) = aten::size(%3, %1)
      %5 : int[] = prim::ListConstruct(%2, %4)
      %6 : Float(4, 2) = aten::view(%3, %5)
      %7 : Float(2), %8 : Long(2) = aten::max(%6, %1, %1)
      return (%7)

    UnsupportedOperatorError: ..."""
    np.testing.assert_array_equal(convert(log, weights=WEIGHTS)(X), [[6, 6]])


def test_a_traced_dict_input_has_the_types_that_were_read(convert):
    convert(
        graph(
            '%key : str = prim::Constant[value="ids"]()',
            "%ids : Long(2, 5) = aten::__getitem__(%x, %key)",
            "%y : Long(2, 5) = aten::neg(%ids)",
            inputs="%x : Dict(str, Tensor)",
        )
    )(np.ones((2, 5), np.int64))
    assert convert.inputs == {"x.ids": [2, 5]}


def test_an_optional_input_is_there_unless_omitted(convert):
    text = graph(
        "%given : bool = aten::__isnot__(%mask, %none)",
        "%y : Tensor = prim::If(%given)\nblock0():",
        "%m : Tensor = prim::unchecked_cast(%mask)\n-> (%m)\nblock1():\n-> (%x)",
        inputs="%x : Float(2, 3), %mask : Tensor?",
    )
    np.testing.assert_array_equal(convert(text)(X, -X), [-X])
    np.testing.assert_array_equal(convert(text, "--input-value", "mask=None")(X), [X])


@pytest.mark.parametrize(
    ("changes", "messages"),
    [
        (
            {"fc.weight": None, "fc.bias": None, "module.fc.bias": WEIGHTS["fc.bias"]},
            ["'fc.weight' is missing", "'fc.bias' is missing", "the file has 'module.fc.bias'"],
        ),
        (
            {"fc.weight": np.ones((5, 3), np.float32), "fc.bias": np.ones(4)},
            [
                "'fc.weight' is f32[5,3], but the graph needs f32[4,3]",
                "'fc.bias' is f64[4]",
                "net.py:7",
            ],
        ),
    ],
)
def test_all_bad_weights_are_named(convert, changes, messages):
    weights = {name: tensor for name, tensor in (WEIGHTS | changes).items() if tensor is not None}
    log = convert.refusal(LINEAR, weights=weights)
    assert all(message in log for message in messages), log


def test_a_scripted_graph_names_the_weight_that_does_not_fit(convert):
    weights = WEIGHTS | {"fc.weight": np.ones((4, 7), np.float32)}
    log = convert.refusal(LINEAR.replace("Float(2, 4)", "Tensor"), weights=weights)
    assert "'fc.weight' of type f32[4,7]" in log


def test_bad_weight_files(convert, tmp_path):
    assert "--weights" in convert.refusal(LINEAR)
    good = safetensors_file.save(tmp_path / "good", WEIGHTS).read_bytes()
    for content, message in [
        (b"", "empty"),
        (b"PK\x03\x04 a zip file", "PyTorch checkpoint"),
        (b"version https://git-lfs", "Git LFS"),
        (b"some other text", "no safetensors file"),
        (good[:30], "header ends after the file"),
        (good[:-1], '"fc.bias" ends after the file'),
        (good.replace(b'"dtype":', b'"dtype";'), "no valid JSON"),
        (good.replace(b"F32", b"X32"), "unknown dtype"),
        (good.replace(b"[4, 3]", b"[4, 2]"), "does not fit"),
        (good.replace(b"[4, 3]", b"[-4,3]"), "lacks a valid"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert message in convert.refusal(LINEAR, "--weights", "bad")


def test_a_tensor_of_an_unknown_dtype_matters_only_if_it_is_read(convert, tmp_path):
    saved = safetensors_file.save(tmp_path / "odd", {**WEIGHTS, "scale": np.ones(3, np.int64)})
    saved.write_bytes(saved.read_bytes().replace(b"I64", b"X64"))
    expected = X @ WEIGHTS["fc.weight"].T + WEIGHTS["fc.bias"]
    np.testing.assert_array_equal(convert(LINEAR, "--weights", "odd")(X), [expected])
    convert.output.unlink()
    optional = graph(
        '%scale : Tensor? = prim::GetAttr[name="scale"](%self)',
        "%y : Tensor = aten::linear(%x, %x, %scale)",
        inputs="%self : __torch__.Net, %x : Float(2, 3)",
    )
    as_input = graph("%y : Tensor = aten::neg(%scale)", inputs="%scale : Long(3)")
    for text in optional, as_input:
        assert "'scale' has the unknown dtype" in convert.refusal(text, "--weights", "odd")


def test_one_warning_counts_the_scalars_that_may_be_rounded(convert):
    scalars = {"a": "Double() = {1.23457}", "b": "Float(1) = {0.5}", "unused": "Double() = {0.1}"}
    scalars |= {"c": "Long() = {3}", "d": "Double() = {0}", "e": "Half() = {0.5}"}
    lines = [f"%{n} : {v.replace('= ', '= prim::Constant[value=')}]()" for n, v in scalars.items()]
    for old, name, new in zip("xpqrs", "abcde", "pqrsy", strict=True):
        lines.append(f"%{new} : Tensor = aten::add(%{old}, %{name}, %1)")
    exact = {"%a": np.array(1.23456789), "%b": np.array([0.5], np.float32)}
    for names, count in ([], ["2 uses"]), (["%a"], ["1 use"]), (exact, []):
        log = convert.run(graph(*lines), weights={name: exact[name] for name in names})
        assert re.findall(r"warning: .*\((\d+ uses?)\) \[torch-rounded-", log) == count
        assert ("save_for_tenon.py" in log) == bool(count)


def test_a_tensor_of_nested_lists(convert):
    text = graph(
        "%a : int[] = prim::ListConstruct(%0, %1, %2)",
        "%b : int[] = prim::ListConstruct(%2, %2, %1)",
        "%rows : int[][] = prim::ListConstruct(%a, %b)",
        "%t : Tensor = aten::tensor(%rows, %none, %none, %true)",
        "%y : Tensor = aten::add(%x, %t, %1)",
    )
    np.testing.assert_array_equal(convert(text)(X), [X + np.array([[0, 1, 2], [2, 2, 1]])])


def test_plain_attributes_come_from_the_metadata(convert):
    text = graph(
        '%scale : float = prim::GetAttr[name="scale"](%self)',
        '%bias : Tensor? = prim::GetAttr[name="bias"](%self)',
        "%z : Tensor = aten::mul(%x, %scale)",
        "%y : Tensor = aten::linear(%z, %x, %bias)",
        inputs="%self : __torch__.M, %x : Float(2, 3)",
    )
    assert "the attribute 'scale' is missing" in convert.refusal(text, weights={})
    assert "no Python literal" in convert.refusal(text, weights={}, metadata={"scale": "'a'"})
    model = convert(text, weights={}, metadata={"scale": "0.5"})
    np.testing.assert_array_equal(model(X), [X @ X.T / 2])
    assert "an optional 'bias' that is not among the weights is taken as None" in convert.log


def test_everything_unsupported_is_listed_at_once(convert):
    text = graph(
        "%a : Float(2, 3) = aten::special_airy_ai(%x) # m.py:1:0",
        "%b : Float(2, 3) = aten::special_airy_ai(%a) # m.py:2:0",
        "%c : Float(2, 3) = acme::warp(%b) # m.py:3:0",
        "%table : Float(2, 3) = prim::Constant[value=<Tensor>]() # m.py:4:0",
        "%d : Float(2, 3) = aten::dropout(%c, %1, %true) # m.py:5:0",
        "%e : Float(2, 3) = ^Custom()(%d) # m.py:6:0",
        "%y : Float(2, 3) = aten::add(%e, %table, %1) # m.py:7:0",
    )
    log = convert.refusal(text)
    for message, line in [
        (r"aten::special_airy_ai is not supported \(2 uses\)", 1),
        (r"acme::warp is not supported \(1 use\)", 3),
        ("leaves out the elements of the constant %table", 4),
        ("training mode", 5),
        ("Python function Custom", 6),
    ]:
        assert re.search(rf"{message}.*\n.*m\.py:{line}", log), log
    assert "m.py:7" not in log


def test_a_constant_that_is_left_out_can_come_from_the_weights(convert):
    text = graph("%y : Float(2, 3) = prim::Constant[value=<Tensor>]()")
    np.testing.assert_array_equal(convert(text, weights={"%y": X})(X), [X])


COPY = "%y : Tensor = aten::neg(%x)"
FLAG = "%x : Float(2, 3), %c : bool"
REFUSALS = {
    "aten::relu_ may or may not reach %y through aten::flatten": graph(
        COPY, "%v : Tensor = aten::flatten(%y, %0, %1)", "%w : Tensor = aten::relu_(%v)"
    ),
    "aten::relu_ may or may not reach %y through aten::diagonal": graph(
        COPY, "%v : Tensor = aten::diagonal(%y, %0, %0, %1)", "%w : Tensor = aten::relu_(%v)"
    ),
    "aten::relu_ may or may not reach %y through prim::If": graph(
        COPY,
        "%v : Tensor = prim::If(%c)\nblock0():\n-> (%x)\nblock1():\n-> (%y)",
        "%w : Tensor = aten::relu_(%v)",
        inputs=FLAG,
    ),
    "aten::relu_ may or may not reach": graph(
        "%y : Tensor[] = prim::ListConstruct()",
        "= prim::Loop(%n, %true)\nblock0(%i : int):",
        "%w : Tensor = aten::relu_(%x)",
        "%l : Tensor[] = aten::append(%y, %x)\n-> (%true)",
        inputs="%x : Float(2, 3), %n : int",
    ),
    "aten::append may or may not reach": graph(
        "%row : Tensor[] = prim::ListConstruct()",
        "%y : Tensor[][] = prim::ListConstruct(%row)",
        "%l : Tensor[] = aten::append(%row, %x)",
    ),
    "aten::t_ reshapes a tensor that may have other names": graph(
        COPY,
        "= prim::If(%c)\nblock0():\n%t : Tensor = aten::t_(%y)\n-> ()\nblock1():\n-> ()",
        inputs=FLAG,
    ),
    "aten::remove is not supported": graph(
        "%y : int[] = prim::ListConstruct(%1)", "= aten::remove(%y, %1)"
    ),
    "writes to an argument as out= does": graph(COPY, "%w : Tensor = aten::add(%x, %x, %1, %y)"),
    "print module.inlined_graph": graph(
        '%y : Tensor = prim::CallMethod[name="forward"](%m, %x)', inputs="%m : M, %x : Tensor"
    ),
    "assigns to its attribute 'last'": graph(
        '= prim::SetAttr[name="last"](%m, %y)', inputs="%m : M, %y : Tensor"
    ),
    "always raises: bad": graph(
        COPY, '%text : str = prim::Constant[value="bad"]()', "= prim::RaiseException(%text, %none)"
    ),
    "the keys or the lengths in the input 'x'": graph(
        "%y : int = aten::len(%x)", inputs="%x : Dict(str, Tensor)"
    ),
    "has no fixed structure": graph(
        "%y : Dict(int, Tensor) = prim::DictConstruct(%n, %x)", inputs="%x : Tensor, %n : int"
    ),
    "cannot choose between f32[2,3] and bool[2,3]": graph(
        "%b : Tensor = aten::gt(%x, %0)",
        "%y : Tensor = prim::If(%c)\nblock0():\n-> (%x)\nblock1():\n-> (%b)",
        inputs=FLAG,
    ),
    "no input of type": graph("%y : int = aten::len(%x)", inputs="%x : str"),
    "give the inputs shapes": graph(
        "%y : Tensor = aten::transpose(%x, %0, %1)", inputs="%x : Tensor"
    ),
    "axis 2 is out of range": graph("%y : Tensor = aten::softmax(%x, %2, %none)"),
    "but gave i64[?,?] in PyTorch": graph("%y : Long(2, 3) = aten::relu(%x)"),
    "returns no tensor": graph("%y : NoneType = prim::Constant()"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(convert, message):
    assert message in convert.refusal(REFUSALS[message])


WARNINGS = {
    "aten::relu_ may write to 'x'": graph("%y : Tensor = aten::relu_(%x)"),
    "four decimals": graph(
        "%y : Float(2) = prim::Constant[value= 0.1235  1.0000 [ CPUFloatType{2} ]]()"
    ),
    "a check on the inputs is left out": graph(
        COPY,
        "= prim::If(%c)\nblock0():\n= prim::RaiseException()\n-> ()\nblock1():\n-> ()",
        inputs=FLAG,
    ),
}


@pytest.mark.parametrize("message", WARNINGS)
def test_warning(convert, message):
    assert message in convert.run(WARNINGS[message])


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--input-shape", "z=1", "the inputs are x"),
        ("--input-shape", "x=1", "traced with rank 2"),
        ("--input-shape", "x=1,2.5", "neither a size nor a name"),
        ("--input-type", "x=int64", "traced as f32[2,3]"),
        ("--input-type", "x=real", "no element type"),
        ("--dynamic-axes", "x=2", "no axis of f32[2,3]"),
        ("--dynamic-axes", "x", "expected NAME=VALUE"),
        ("--input-value", "x=None", "no Python literal of type f32[2,3]"),
        ("--input-value", "z=1", "no input has that name"),
    ],
)
def test_a_flag_that_does_not_fit(convert, flag, value, message):
    assert message in convert.refusal(graph(COPY), flag, value)


def test_the_docs_list_the_operators_that_are_lowered():
    sources = "".join(path.read_text() for path in (ROOT / "passes/torch/lowering").glob("*.cc"))
    lists = re.findall(r'table\.Add\w*\(\s*((?:"[^"]*"\s*)+),', sources)
    names = {name for text in lists for name in text.replace('"', " ").split("(")[0].split()}
    names = {name for name in names if not name.startswith(("torch::", "tenon::"))}
    section = (ROOT / "docs/use/pytorch.md").read_text().split("## Operators")[1]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    listed = set(re.findall(r"`([\w:]+)`", rows))
    signatures = (ROOT / "lib/torch/signatures.inc").read_text()
    known = re.findall(r'^"(?:aten::|(?!prims::))([\w:]+)', signatures, re.MULTILINE)
    for pattern in re.findall(r"`([\w:]*\*[\w:*]*)`", rows):
        listed |= set(fnmatch.filter(known, pattern))
    assert listed == names


@pytest.mark.parametrize(("count", "fits", "misfits"), [(1, [1, 2], [3]), (2, [3, 4], [2, 5])])
def test_a_split_into_another_number_of_pieces_fails(tmp_path, count, fits, misfits):
    pieces = ", ".join([*["%first : Tensor"] * (count - 1), "%y : Tensor"])
    source = graph(
        "%all : Tensor[] = aten::split(%x, %2, %0)",
        f"{pieces} = prim::ListUnpack(%all)",
        inputs="%x : Float(*, 3)",
    )
    last_piece = Converter(tmp_path)(source)
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    for rows in fits:
        np.testing.assert_array_equal(last_piece(x[:rows])[0], x[2 * (count - 1) : rows])
    for rows in misfits:
        with pytest.raises(Exception, match="out of data bounds"):
            last_piece(x[:rows])


def test_a_traced_squeeze_fails_where_it_would_give_another_rank(tmp_path):
    source = graph("%y : Float(2, 3) = aten::squeeze(%x)", inputs="%x : Float(*, 3)")
    squeezed = Converter(tmp_path)(source)
    np.testing.assert_array_equal(squeezed(X)[0], X)
    with pytest.raises(Exception, match="squeeze meets an axis of size 1 that the trace kept"):
        squeezed(X[:1])


def test_a_printed_graph_may_use_aliases(tmp_path):
    source = graph(
        "%a : Tensor = aten::negative(%x)",
        "%b : Tensor = aten::divide_(%a, %2)",
        "%y : Tensor = aten::greater(%a, %x)",
    )
    np.testing.assert_array_equal(Converter(tmp_path)(source)(X)[0], -X / 2 > X)


def test_none_among_sizes_is_refused(tmp_path):
    source = graph(
        "%sizes : int?[] = prim::ListConstruct(%none)", "%y : Tensor = aten::expand(%x, %sizes)"
    )
    assert "an operand that it needs is None" in Converter(tmp_path).refusal(source)
