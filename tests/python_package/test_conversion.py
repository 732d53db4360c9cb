"""The parts of `from_torch` that run without PyTorch."""

import collections
import dataclasses
import types

import numpy as np
import onnx
import pytest
from support import names, parse, run, sizes

import judge
import tenon
from runtime_faults import FUSED_BADLY
from tenon import _command
from tenon._loader import load_onnx_runtime
from tenon._torch.interface import Input, Interface
from tenon._torch.nesting import leaves, map_leaves

GRAPH = b"""graph(%self : __torch__.Net, %in_0 : Tensor):
  %w : Tensor = prim::GetAttr[name="fc.weight"](%self)
  %gain : float = prim::GetAttr[name="gain"](%self)
  %c : Float(2) = prim::Constant[value=<Tensor>]()
  %a : Tensor = aten::mul(%in_0, %w)
  %b : Tensor = aten::mul(%c, %gain)
  %both : (Tensor, Tensor) = prim::TupleConstruct(%a, %b)
  return (%both)
"""
X, W, C = np.float32([[3, 4]]), np.float32([0.1, 0.2]), np.float32([1 / 3, 1e-9])


def buffer(array):
    return "f32", array.shape, array.ravel().view(np.uint8)


def convert(output_names=None, input_name="in put:0", **in_memory):
    example = [Input("x", X, "f32", X.shape)]
    interface = Interface(example, [input_name], output_names, {"x": {0: "batch"}}, ())
    return onnx.load_from_string(
        _command.run(
            "opt",
            "-",
            {"output": "-", **interface.flags()},
            model=GRAPH.replace(b"in_0", interface.labels[example[0]].encode()),
            weights={"fc.weight": buffer(W), "%c": buffer(C)},
            attributes={"gain": "2.0"},
            input_names=interface.input_names,
            output_names=interface.output_names(None),
            **in_memory,
        )
    )


def test_weights_constants_and_names_arrive_exactly():
    model = convert(["a/b", "é"])
    assert sizes(model.graph.input[0]) == ["batch", 2]
    results = run(model, {"in put:0": X})
    np.testing.assert_array_equal(results["a/b"], X * W)
    np.testing.assert_array_equal(results["é"], C * 2)


def test_output_names():
    assert names(convert(input_name="output.0").graph.output) == ["output.0_", "output.1"]
    with pytest.raises(tenon.UsageError, match=r"1 name, but .* output\.0, output\.1"):
        convert(["only"])


def test_the_check_against_the_example():
    def check(*outputs, x=X):
        convert(example=([buffer(x)], [*map(buffer, outputs)]), runtime=load_onnx_runtime())

    check(X * W, C * 2)
    with pytest.raises(tenon.PassError, match=r"'output\.1' differs from PyTorch's"):
        check(X * W, C)
    with pytest.raises(tenon.PassError, match="does not run on the example"):
        check(X * W, C * 2, x=W)
    with pytest.warns(tenon.TenonWarning, match="gives 2 values, and PyTorch 1"):
        check(X * W)
    with pytest.warns(tenon.TenonWarning, match="all NaN"):
        check(X * np.nan, C * 2, x=X * np.nan)


def test_bytes_that_do_not_fit_a_shape_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        _command.run("verify", "-", {}, model=GRAPH, weights={"w": ("f32", [3], buffer(W)[2])})


@dataclasses.dataclass(frozen=True)
class Box:
    item: object


def test_containers_are_rebuilt_as_their_own_classes():
    point = collections.namedtuple("Point", "x y")

    def nest(a, b, c, d):
        return [point(a, (b,)), collections.OrderedDict(k=Box(c)), types.MappingProxyType({7: d})]

    given = nest(1, 2, 3, 4)
    assert dict(leaves(given, "v")) == {"v.0.0": 1, "v.0.1.0": 2, "v.1.k.item": 3, "v.2.7": 4}
    mapped = map_leaves(given, lambda leaf: -leaf)
    assert (mapped, given) == (nest(-1, -2, -3, -4), nest(1, 2, 3, 4))
    assert (type(mapped[0]), type(mapped[1])) == (point, collections.OrderedDict)


def interface(input_names=None, output_names=None, dynamic_axes=(), constant_inputs=()):
    example = [
        Input("p.0", None, "f32", (2, 3)),
        Input("p.1", None, "i64", (2,)),
        Input("p_0", None, "f32", ()),
        Input("n", 5),
    ]
    return Interface(example, input_names, output_names, dict(dynamic_axes), constant_inputs)


def test_an_argument_stands_for_all_its_tensors():
    assert interface(dynamic_axes={"p": {0: "batch"}, "p.0": [-1]}).flags() == {
        "input-type": ["p_0=f32", "p_1=i64", "p_0_=f32"],
        "input-shape": ["p_0=batch,p_0_1", "p_1=batch", "p_0_="],
    }
    assert interface(constant_inputs="p").input_names == ["p_0", "n"]
    renamed = interface(["a", "b", "c", "d"], ["y"], {"b": [0], "y": [0]})
    assert renamed.flags()["input-shape"] == ["a=2,3", "b=b_0", "c="]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_names": ["a"]}, "one name for each of the inputs p.0, p.1, p_0, n"),
        ({"output_names": ["n"]}, "a name of its own, not 'n'"),
        ({"output_names": [""]}, "a name of its own, not ''"),
        ({"dynamic_axes": {"q": [0]}}, "dynamic_axes: no input is named 'q'"),
        ({"constant_inputs": ["q"]}, "constant_inputs: no input is named 'q'"),
        ({"dynamic_axes": {"p": [1]}}, "'p.1' has rank 1, so no axis 1"),
        ({"dynamic_axes": {"p": {0: "2 * n"}}}, "identifier"),
        ({"dynamic_axes": {"p.0": {0: "n", 1: "n"}}}, "'n' is both 2 and 3"),
    ],
)
def test_a_wrong_interface_is_refused(options, message):
    with pytest.raises(tenon.UsageError, match=message):
        interface(**options)


def test_a_fault_of_the_runtimes_optimizer_is_a_warning():
    model = parse(FUSED_BADLY)
    x = np.random.default_rng(0).random((2, 96), np.float32)
    source = model.SerializeToString()
    off, on = (session.run(None, {"x": x})[0] for session in judge.sessions(source))
    if not judge.difference(off, on):
        pytest.skip("this ONNX Runtime has mended it")
    with pytest.warns(tenon.TenonWarning, match="only with ONNX Runtime's optimizer off"):
        _command.run(
            "opt",
            "-",
            {"output": "-", "passes": "none"},
            model=source,
            example=([buffer(x)], [buffer(off)]),
            runtime=load_onnx_runtime(),
        )
