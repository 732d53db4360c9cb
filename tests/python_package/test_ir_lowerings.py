"""Lowerings in Python, on printed graphs."""

from pathlib import Path

import pytest

import tenon

GRAPH = """graph(%x : Float(2, 3), %n : int):
  %one : int = prim::Constant[value=1]()
  %none : NoneType = prim::Constant()
  %sizes : int[] = prim::ListConstruct(%one, %n)
  %both : Tensor[] = prim::ListConstruct(%x, %x)
  {}
  return (%y)
"""


def convert(nodes, *lowerings):
    model = tenon.parse(GRAPH.format(nodes), plugins=lowerings)
    model.run("torch")
    return model


def failure(function, error=tenon.PassError, **options):
    with pytest.raises(error) as caught:
        convert("%y : Tensor = aten::relu(%x)", tenon.lowering("relu", **options)(function))
    return caught.value


def test_a_python_file_is_a_plugin():
    example = Path(__file__).parents[2] / "examples/custom_lowering/soft_cap.py"
    model = convert("%y : Tensor = acme::soft_cap(%x)", example)
    (product,) = model.main.walk("Mul")
    assert "30" in str(product.inputs[1].producer)


def test_arguments_come_by_name_with_their_defaults():
    seen = {}

    @tenon.lowering(
        "acme::f(Tensor[] all, int[] sizes, int n, Tensor? bias=None, *, float by=2, str how='up', "
        "bool on=True, ScalarType dtype=7, int[2] pair=3) -> Tensor"
    )
    def f(op, tensors, pair, dtype, on, how, by, bias, n, sizes):
        seen.update(rest=(pair, dtype, on, how, by, bias, sizes[0]))
        seen.update(types=[str(v.type) for v in (*tensors, n, sizes[1])])
        return op.Mul(tensors[0], by)

    assert "Mul(" in str(convert("%y : Tensor = acme::f(%both, %sizes, %n)", f))
    assert repr(seen["rest"]) == repr(([3, 3], tenon.ElementType.FLOAT64, True, "up", 2.0, None, 1))
    assert seen["types"] == ["f32[2,3]", "f32[2,3]", "i64[]", "i64[]"]


@pytest.mark.parametrize(
    ("results", "nodes"),
    [
        ("(Tensor, Tensor)", "%a : Tensor, %y : Tensor = acme::f(%x)"),
        ("Tensor[]", "%l : Tensor[] = acme::f(%x)\n  %y : Tensor = aten::__getitem__(%l, %one)"),
    ],
)
def test_several_results_or_a_list(results, nodes):
    f = tenon.lowering(f"acme::f(Tensor x) -> {results}")(lambda op, x: (op.Sin(x), op.Cos(x)))
    text = str(convert(nodes, f))
    assert "Cos(" in text
    assert "Sin(" not in text


def test_a_stock_lowering_gives_way_to_a_custom_operator():
    relu = tenon.lowering("relu", opsets={"com.acme": 3})(lambda op, x: op["com.acme::Relu"](x))
    model = convert("%y : Float(2, 3) = aten::relu(%x)", relu)
    assert model.main.opsets["com.acme"] == 3
    assert "com.acme::Relu(" in str(model)


def test_a_refusal_blames_the_model():
    def refuse(op, x):
        raise tenon.Refusal("only on Sundays")

    assert "aten::relu cannot be converted: only on Sundays" in str(
        failure(refuse, tenon.ModelError)
    )


def raises(op, x):
    y = op.Neg(x)
    return y, {}["key"]


def misfits(op, x):
    y = op.MatMul(x, x)
    return op.Neg(y)


def lacks_an_operand(op, x):
    y = op.Add(x)
    return op.Neg(y)


def lacks_a_version(op, x):
    return op["com.acme::Relu"](x)


def invents(op, x):
    return op.Rectify(x)


def misspells(op, x, inplace):
    return x


def erases(op, x):
    relu = next(iter(op.graph.walk("aten::relu")))
    relu.replace_with(x)
    return x


@pytest.mark.parametrize(
    ("function", "line", "message"),
    [
        (raises, 2, "KeyError"),
        (misfits, 1, "MatMul"),
        (lacks_an_operand, 1, "a wrong number of inputs"),
        (lacks_a_version, 1, "needs its domain's version"),
        (invents, 1, "has no operator Rectify"),
        (misspells, 0, "has no argument 'inplace'"),
        (erases, 0, "only adds nodes"),
        (lambda op, x: None, 0, "returns a Value or several"),
        (lambda op, x: (x, x), 0, "2 values for 1 results"),
    ],
)
def test_a_fault_names_its_python_line(function, line, message):
    error = failure(function)
    assert message in str(error)
    assert f"test_ir_lowerings.py:{function.__code__.co_firstlineno + line}" in str(error)
    assert "a fault of Tenon" not in str(error)
    assert function is not raises or isinstance(error.__cause__, KeyError)


def test_a_bad_operator_is_a_usage_error():
    with pytest.raises(tenon.UsageError, match="is malformed"):
        tenon.Model(plugins=tenon.lowering("acme::f(Tensor)")(invents))
    with pytest.raises(TypeError, match="a name, a signature"):
        tenon.lowering(print)(invents)
