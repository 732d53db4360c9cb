"""An `autograd.Function` with a `symbolic` method means what that method builds."""

import runpy
import types

import numpy as np
import onnx
import pytest
from support import ROOT, operators, sizes
from torch_support import MARKS, assert_close, assert_exact, nn, results, torch, traced

import tenon

helper = pytest.importorskip("torch.onnx.symbolic_helper")
pytestmark = [*MARKS, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]
X = torch.arange(6.0).view(2, 3) - 2
BATCH = {"x": {0: "batch"}}


def plugin(symbolic, forward=lambda _, x, *rest: torch.zeros_like(x)):
    methods = {"forward": staticmethod(forward), "symbolic": staticmethod(symbolic)}
    return type("Plugin", (torch.autograd.Function,), methods).apply


class Calls(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call
        self.weight = nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, x):
        return self.call(self, x)


def convert(call, **options):
    return tenon.from_torch(Calls(call), X, **options)


def attributes(node):
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


sine = plugin(lambda g, x: g.op("Sin", x))


@helper.parse_args("v", "i", "f")
def with_helpers(g, x, axis, gain):
    total = helper._reducesum_helper(g, x, axes_i=[axis], keepdims_i=0)
    total = helper._unsqueeze_helper(g, total, [helper._get_tensor_rank(total)])
    return g.op("Add", x, g.op("Mul", total, g.op("Constant", value_t=torch.tensor(gain))))


def masked_softmax(g, x, mask):
    from torch.onnx import symbolic_opset9 as opset9

    lowest = g.op("Constant", value_t=torch.tensor(-1e9))
    return g.op("Softmax", opset9.masked_fill(g, x, mask, lowest), axis_i=-1)


def with_width(g, x):
    return g.op("Mul", x, helper._get_tensor_dim_size(x, 1) * 1.0)


def with_any_batch(g, x):
    if (size := helper._get_tensor_dim_size(x, 0)) is None:
        size = g.op("Cast", g.op("Shape", x, end_i=1), to_i=onnx.TensorProto.FLOAT)
    return g.op("Mul", with_width(g, x), size)


def with_lists(g, x):
    both = g.op("ConcatFromSequence", g.op("prim::ListConstruct", x, x), axis_i=1)
    return g.op("Reshape", both, g.op("prim::ListConstruct", -1, 3))


def in_place(_, x):
    base = x + 1
    plugin(lambda g, x: g.op("Neg", x), lambda c, x: (c.mark_dirty(x), x.zero_())[1])(base[:, 0])
    return base


class Plain(torch.autograd.Function):
    forward = staticmethod(lambda _, x: sine(x) * 2)


CASES = {
    "one operator": (lambda _, x: sine(x) + 1, lambda x: x.sin() + 1),
    "inside another function": (
        lambda _, x: Plain.apply(x),
        lambda x: x.sin() * 2,
    ),
    "an input handed back": (lambda _, x: plugin(lambda g, x: x)(x + 1), lambda x: x + 1),
    "a weight": (
        lambda m, x: plugin(lambda g, x, w: g.op("Mul", x, w))(x, m.weight),
        lambda x: x * torch.tensor([1, 2, 3]),
    ),
    "a None operand, and an integer that is cast": (
        lambda _, x: plugin(lambda g, x, low: g.op("Clip", g.op("Mul", x, 2), low, 1.5))(x, None),
        lambda x: (x * 2).clamp(max=1.5),
    ),
    "an attribute that became an operand": (
        lambda _, x: plugin(lambda g, x: g.op("ReduceMax", x, axes_i=[1]))(x),
        lambda x: x.amax(1, keepdim=True),
    ),
    "several outputs": (
        lambda _, x: plugin(
            lambda g, x: g.op("TopK", x, torch.tensor([2]), outputs=2), lambda _, x: x.topk(1)[:]
        )(x)[1],
        lambda x: x.topk(2)[1],
    ),
    "helpers": (
        lambda _, x: plugin(with_helpers)(x, torch.tensor(1), 0.5),
        lambda x: x + x.sum(1, keepdim=True) / 2,
    ),
    "torch.onnx's own symbolics": (
        lambda _, x: plugin(masked_softmax)(x, x > 9),
        lambda x: x.softmax(-1),
    ),
    "tensors in other arguments": (
        lambda m, x: plugin(lambda g, x, a, b: g.op("Sum", a[0], a[1], b.held))(
            x, [x.exp(), m.weight], types.SimpleNamespace(held=x.abs())
        ),
        lambda x: x.exp() + torch.tensor([1, 2, 3]) + x.abs(),
    ),
    "a fixed size": (lambda _, x: plugin(with_width)(x.relu()), lambda x: x.relu() * 3),
    "a size that may be unknown": (
        lambda _, x: plugin(with_any_batch)(x),
        lambda x: x * 3 * len(x),
    ),
    "a traced size": (
        lambda _, x: plugin(with_helpers)(x, x.size(1) - 2, 0.5),
        lambda x: x + x.sum(1, keepdim=True) / 2,
    ),
    "forward reads the data": (
        lambda _, x: plugin(
            lambda g, x: g.op("Abs", x),
            lambda _, x: torch.from_numpy(x.numpy() * len(x)) if x.sum().item() > 0 else x,
        )(x),
        torch.abs,
    ),
    "another type, which nothing reads": (
        lambda _, x: plugin(lambda g, x: g.op("ArgMax", x, axis_i=1, keepdims_i=0))(x),
        lambda x: x.argmax(1),
    ),
    "lists": (lambda _, x: plugin(with_lists)(x), lambda x: x.repeat_interleave(2, 0)),
    "in place": (in_place, lambda x: (x + 1) * torch.tensor([-1, 1, 1])),
}


@pytest.mark.parametrize(("call", "reference"), CASES.values(), ids=CASES)
def test_the_model_computes_what_the_method_builds(call, reference):
    other = torch.randn(5, 3)
    assert_close(results(convert(call, dynamic_axes=BATCH), other)["output"], reference(other))
    assert_close(results(convert(call), -X)["output"], reference(-X))


def test_in_the_users_own_trace():
    script = traced(Calls(lambda m, x: sine(x * m.weight) + 1), X)
    expected = (X * script.weight).sin() + 1
    for module in script, nn.Sequential(script):
        assert_close(results(tenon.from_torch(module, -X), X)["output"], expected)


@pytest.mark.parametrize("opset", [None, 11, 23])
def test_the_method_and_the_helpers_know_the_opset(opset):
    call = plugin(lambda g, x: with_helpers(g, x, 1, float(g.opset)))
    model = convert(lambda _, x: call(x), opset=opset)
    assert_exact(results(model, X)["output"], X + X.sum(1, keepdim=True) * (opset or 20))


def test_a_detectors_plugin():
    def forward(_, boxes, scores, most):
        batch, classes = len(scores), torch.randint(0, 9, (len(scores), most), dtype=torch.int32)
        count = torch.randint(0, most, (batch, 1), dtype=torch.int32)
        return count, torch.randn(batch, most, 4), torch.randn(batch, most), classes

    def symbolic(g, boxes, scores, most):
        given = {"iou_threshold_f": 0.45, "max_output_boxes_i": most, "plugin_version_s": "1"}
        return g.op("TRT::EfficientNMS_TRT", boxes, scores, **given, outputs=4)

    def detect(_, x):
        count, boxes, _, classes = plugin(symbolic, forward)(x[..., None], x.sigmoid(), 100)
        return count, boxes * 2, classes

    model = convert(detect, dynamic_axes=BATCH)
    onnx.checker.check_model(model, full_check=True)
    assert {each.domain: each.version for each in model.opset_import} == {"": 20, "TRT": 1}
    (node,) = (each for each in model.graph.node if each.domain == "TRT")
    assert (node.op_type, len(node.input), len(node.output)) == ("EfficientNMS_TRT", 2, 4)
    assert attributes(node) == {
        "iou_threshold": np.float32(0.45),
        "max_output_boxes": 100,
        "plugin_version": b"1",
    }
    assert [y.type.tensor_type.elem_type for y in model.graph.output] == [6, 1, 6]
    assert [sizes(y) for y in model.graph.output] == [[None] * 2, [None] * 3, [None] * 2]
    with pytest.warns(tenon.TenonWarning, match="not-checked"):
        convert(detect, check=True)


def test_the_check_compares_with_forward_and_only_warns_of_a_placeholder():
    honest = plugin(lambda g, x: g.op("Sin", x), lambda _, x: x.sin())
    assert operators(convert(lambda _, x: honest(x), check=True)) == ["Sin"]
    with pytest.warns(tenon.TenonWarning, match=r"differs .* placeholder for Plugin\.symbolic"):
        assert operators(convert(lambda _, x: sine(x), check=True)) == ["Sin"]


def test_the_check_trusts_the_outputs_that_do_not_depend_on_a_symbolic(tmp_path):
    def two_faced(x):
        return x + 1 if torch.jit.is_tracing() else x + 2

    path = tmp_path / "model.onnx"
    for call in (
        lambda _, x: (sine(x), two_faced(x)),
        lambda _, x: (two_faced(x), sine(x)),
    ):
        with pytest.raises(tenon.PassError, match=r"'output\.\d' differs from PyTorch's \["):
            convert(call, check=True, output=path)
        assert not path.exists()

    def writes(_, x):
        y = x + 1
        y[0] = sine(x)[0]
        return x.cos(), y, x + 2

    with pytest.warns(tenon.TenonWarning, match=r"'output\.1' differs .* placeholder"):
        assert len(convert(writes, check=True).graph.output) == 3


def test_calls_with_other_arguments_are_no_equal_graphs():
    leaky = plugin(lambda g, x, alpha: g.op("LeakyRelu", x, alpha_f=alpha))
    with pytest.warns(tenon.TenonWarning, match="torch-trace-condition"):
        convert(lambda _, x: leaky(x, 0.5 if x.size(0) > 4 else 0.1), dynamic_axes=BATCH)
    model = convert(
        lambda _, x: leaky(x, 0.5) if x.size(0) > 4 else leaky(x, 1 / 2), dynamic_axes=BATCH
    )
    assert operators(model) == ["LeakyRelu"]


@pytest.mark.parametrize("sizes_of", [lambda x: x.shape, lambda x: [x.size(0), 3]])
def test_a_list_of_sizes_stays_dynamic(sizes_of):
    expand = plugin(lambda g, x, to: g.op("Expand", x, to), lambda _, x, to: x.expand(to))
    model = convert(lambda _, x: expand(x[:1], sizes_of(x)), dynamic_axes=BATCH)
    assert_close(results(model, X.repeat(2, 1))["output"], X[:1].expand(4, 3))


def test_every_kind_of_attribute_keeps_its_value():
    text, table = 'a "b", [c]) \\ é\n', torch.randn(4, 5)

    def symbolic(g, x):
        lists = {"is_i": (1, -(2**40)), "fs_f": [1, 1 / 3], "ss_s": [text, ""], "none_i": None}
        empty = {"no_is_i": [], "no_fs_f": [], "no_ss_s": []}
        y = g.op("my.org::A", x, None, x, **lists, **empty, s_s=text, t_t=table, b_i=True)
        return g.op("my.org::B", g.op("Relu", y), **{"f-1_f": float("-inf")})

    model = convert(lambda _, x: plugin(symbolic)(x), custom_opsets={"my.org": 3})
    assert {each.domain: each.version for each in model.opset_import}["my.org"] == 3
    first, _, last = model.graph.node
    found = attributes(first)
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(found.pop("t")), table)
    assert found == {
        **{"is": [1, -(2**40)], "fs": [1, np.float32(1 / 3)], "ss": [text.encode(), b""]},
        **{"no_is": [], "no_fs": [], "no_ss": [], "s": text.encode(), "b": 1},
    }
    assert (first.input, attributes(last)) == (["x", "", "x"], {"f-1": -np.inf})
    with pytest.raises(tenon.UsageError, match="custom_opsets"):
        convert(lambda _, x: x, custom_opsets={"my.org": 0})


def test_set_type_gives_only_the_sizes_that_are_fixed():
    copy = plugin(
        lambda g, x: g.op("com.microsoft::SampleOp", x).setType(x.type()),
        lambda _, x: x.clone(),
    )
    model = convert(lambda _, x: copy(x), dynamic_axes=BATCH, check=True)
    assert sizes(model.graph.output[0]) == [None, 3]
    other = torch.randn(5, 3)
    assert_close(results(model, other)["output"], other)


def test_what_follows_a_custom_operator_has_the_type_that_forward_gives():
    call = plugin(lambda g, x: g.op("Add", *g.op("a::B", x, outputs=2)))
    model = convert(lambda _, x: call(x).t())
    onnx.checker.check_model(model, full_check=True)
    assert operators(model) == ["B", "Add", "Transpose"]


def with_subgraph(g, x):
    result = g.op("If", x)
    result.node().addBlock().registerOutput(x)
    return result


def stores(_, x, held):
    held.append(x * 2)
    return x + 1


REFUSALS = {
    r"raises ZeroDivisionError at .*test_torch_symbolic.py:\d+": plugin(lambda g, x: 1 / 0),
    "builds Warp, which opset 20 lacks": plugin(lambda g, x: g.op("Warp", x)),
    "builds aten::ATen, which is PyTorch's": plugin(lambda g, x: g.at("relu", x)),
    "builds torchvision::nms, which is PyTorch's": plugin(lambda g, x: g.op("torchvision::nms", x)),
    "builds If with a subgraph": plugin(with_subgraph),
    "gives a::B the attribute 'c' of the unsupported kind ts": plugin(
        lambda g, x: g.op("a::B", x, c_t=[X])
    ),
    "builds an invalid Relu": plugin(lambda g, x: g.op("Relu", x, slope_f=1.0)),
    "gives Relu a wrong number of inputs": plugin(lambda g, x: g.op("Relu", x, x)),
    "has 2 results, but forward has 1": plugin(lambda g, x: (x, x)),
    "returns a str": plugin(lambda g, x: "x"),
    "returns None for a tensor": plugin(lambda g, x: None),
    r"gives i64\[2\] where forward gives f32": plugin(lambda g, x: g.op("Shape", x)),
    "needs the size of axis 0 of its tensor 0": plugin(
        lambda g, x: g.op("Mul", x, float(x.type().sizes()[0]))
    ),
    "needs .* it gives None for a::B's n_i": plugin(
        lambda g, x: g.op("a::B", x, n_i=helper._get_tensor_dim_size(x, 0))
    ),
    "needs the value of its tensor 1": lambda x: plugin(with_helpers)(x, x.size(0) - 1, 1.0),
    "does not give a tensor that forward changes": lambda x: (
        plugin(lambda g, x: x, lambda _, x: x.zero_() + 1)(y := x + 1) + y
    ),
    "does not give a tensor that forward changes or stores": lambda x: (
        plugin(lambda g, x, _: x, stores)(x, held := []) + held[0]
    ),
    "cannot stand for": lambda x: plugin(lambda g, x: x, lambda _, x: (x, len(x)))(x)[0],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_honoured_is_refused_by_name(message):
    with pytest.raises(tenon.ModelError, match=f"Plugin.symbolic {message}") as caught:
        convert(lambda _, x: REFUSALS[message](x) + 1, dynamic_axes=BATCH)
    assert len([each for each in caught.value.diagnostics if "Symbolic" in each.title]) <= 1


def test_a_method_is_located_and_matters_only_if_its_result_does():
    broken = plugin(symbolic := lambda g, x: g.op("Warp", x))
    with pytest.raises(tenon.ModelError, match=f"{__file__}:{symbolic.__code__.co_firstlineno}"):
        convert(lambda _, x: broken(x))
    assert operators(convert(lambda _, x: (broken(x), x.relu())[1])) == ["Relu"]


def test_the_files_of_save_for_tenon_cannot_hold_a_method(tmp_path):
    save = runpy.run_path(ROOT / "examples/pytorch/save_for_tenon.py")["save"]
    module = Calls(lambda _, x: sine(x))
    with pytest.raises(ValueError, match=r"Plugin\.symbolic"):
        save(module, traced(module, X), str(tmp_path / "m"))
