"""Arguments reach the library as they are, and its advice comes back in the caller's keywords."""

import numpy as np
import pytest
from support import names, parse, sizes

import tenon

MISDECLARED = "g (float[2] x) => (float[2] y) <double two = {2}> { y = Mul(x, two) }"
SCRIPT = b"""graph(%self : __torch__.Net, %x : Tensor):
  %w : Tensor = prim::GetAttr[name="w"](%self)
  %y : Tensor = aten::mul(%x, %w)
  return (%y)
"""


def test_names_stay_text():
    name = 'a,b={"c"} --opset'
    model = parse("g (float[2] x) => (float[2] y) { h = Abs(x) y = Neg(h) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = f"x{name}"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    result = tenon.optimize(model, input_shapes={f"x{name}": [name]}, keep_outputs=[name])
    assert (names(result.graph.output), sizes(result.graph.input[0])) == ([name], [name])
    with pytest.raises(tenon.UsageError, match=r"^keep_outputs: .*'--opset'"):
        tenon.optimize(model, keep_outputs=["--opset"])


def test_advice_names_only_keywords_of_the_function():
    def notes(call, model):
        with pytest.raises(tenon.ModelError) as caught:
            call(model)
        return " ".join(caught.value.diagnostic.notes)

    assert "as with passes='repair'" in notes(tenon.optimize, parse(MISDECLARED))
    assert "passes" not in notes(tenon.verify, parse(MISDECLARED))
    assert "weights" not in notes(tenon.optimize, SCRIPT)
    with pytest.warns(tenon.TenonWarning, match=r"input_shapes=\{'x': \['batch', 3\]\}"):
        tenon.optimize(b"graph(%x : Tensor):\n  %y : Tensor = aten::relu(%x)\n  return (%y)\n")


def test_arrays_for_the_check_may_have_any_layout():
    model = parse("g (float[3,2] x, bool c) => (float[3,2] y) { y = Where(c, x, x) }")
    x = np.arange(6, dtype=">f4").reshape(2, 3).T
    assert tenon.optimize(model, check=True, check_inputs={"x": x, "c": True}).graph.output
    with pytest.raises(tenon.ModelError, match="check_inputs: 'x' holds"):
        tenon.optimize(model, check=True, check_inputs={"x": "text"})


@pytest.mark.parametrize(
    "options", [{"opset": 2**70}, {"threads": 2**40}, {"input_shapes": {"x": [2**70]}}]
)
def test_a_huge_number_is_wrong_usage(options):
    with pytest.raises(tenon.UsageError, match="as large as"):
        tenon.optimize(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_outputs": [1]}, "a name is a string, not 1"),
        ({"skip": [1]}, "a name is a string"),
        ({"input_shapes": {0: [2]}}, "a name is a string"),
        ({"check": True, "check_inputs": {0: np.ones(2)}}, "a name is a string"),
        ({"check": True, "check_inputs": np.ones(2)}, "check_inputs maps names to arrays"),
        ({"check": True, "check_inputs": [np.ones(2)]}, "check_inputs maps names to arrays"),
        ({"check": True, "check_inputs": "inputs.npz"}, "check_inputs maps names to arrays"),
    ],
)
def test_a_wrong_type_is_explained(options, message):
    with pytest.raises(TypeError, match=message):
        tenon.optimize(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), **options)


def test_a_name_need_not_be_utf8():
    model = parse("g (float[2] x) => (float[2] y) { hQ = Abs(x) y = Neg(hQ) }")
    data = model.SerializeToString().replace(b"hQ", b"h\xff")
    assert b"Neg" not in tenon.optimize(data, keep_outputs=[b"h\xff"])


def test_no_output_is_not_all_outputs():
    with pytest.raises(tenon.UsageError, match="at least one output"):
        tenon.optimize(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), keep_outputs=",")
