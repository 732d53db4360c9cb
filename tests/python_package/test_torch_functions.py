"""An `autograd.Function` without a `symbolic` method means what its `forward` computes."""

import types

import pytest
from torch_routes import OneInput
from torch_support import MARKS, assert_close, nn, results, torch, traced

import tenon

pytestmark = [*MARKS, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]


def function(forward, **methods):
    methods = {name: staticmethod(each) for name, each in {"forward": forward, **methods}.items()}
    return type("Custom", (torch.autograd.Function,), methods).apply


def late_result_first(_, x, gain):
    early, late = x.exp(), x.sin() * gain
    return late, early, early, x


def doubles(ctx, x):
    ctx.mark_dirty(x)
    return x.mul_(2)


def writes_then_reads_the_base(x):
    base = x + 1
    return function(doubles)(base[0]).sum() + base


def writes_to_what_was_handed_back(x):
    y = x + 1
    function(lambda _, t: t)(y).mul_(3)
    return y


def with_other_results(x):
    number, y, nothing, z = function(lambda _, x: (3, x.exp(), None, x.cos()))(x)
    assert nothing is None
    return y * number - z


several, cosine = function(late_result_first), function(lambda _, x: x.cos())
nested = function(lambda _, x: (cosine(cosine(x)), cosine(x)))
new_style = function(lambda x, k=2.0: x * k, setup_context=lambda c, i, o: c.save_for_backward(o))
DIRECT = {
    "several results": lambda x: torch.stack(several(x, 1.23456789)),
    "other results": with_other_results,
    "an input handed back": lambda x: function(lambda _, a, b: b)(x, x.relu()) + 1,
    "nested": lambda x: torch.sub(*nested(x)),
    "called twice": lambda x: several(x, 2)[0] + several(x[0], 3)[0],
    "setup_context": lambda x: new_style(x) + new_style(x, 5.0),
    "data": function(lambda _, x: x.data.abs()),
}
INDIRECT = {
    "computed outside": lambda x: function(lambda _, x, held: held[0])(x, [x.relu()]) + 1,
    "a dict": lambda x: function(lambda _, d: d["a"][0] * d["b"])({"a": [x + 1], "b": x.sin()}),
    "an object": lambda x: function(lambda _, o: o.t * 2)(types.SimpleNamespace(t=x.exp())),
    "a closure": lambda x: function(lambda _, y: y * x.cos())(x + 1),
    "mark_dirty": lambda x: function(doubles)(x + 1),
    "a write to a view": writes_then_reads_the_base,
    "a write to a result": writes_to_what_was_handed_back,
}


def assert_converts(module, reference):
    model = tenon.from_torch(module, torch.randn(2, 3), dynamic_axes={"x": [0]})
    other = torch.randn(5, 3)
    assert_close(results(model, other)["output"], reference(other.clone()))


@pytest.mark.parametrize("name", DIRECT | INDIRECT)
def test_forward_is_traced(name):
    call = (DIRECT | INDIRECT)[name]
    assert_converts(OneInput(call), call)
    assert "apply" not in vars(torch.autograd.Function.__base__)


@pytest.mark.parametrize("name", DIRECT)
def test_a_function_in_the_users_own_trace(name):
    script = traced(OneInput(DIRECT[name]), torch.randn(2, 3))
    assert_converts(script, DIRECT[name])
    assert_converts(OneInput(script), DIRECT[name])


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint(use_reentrant):
    from torch.utils.checkpoint import checkpoint

    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(lambda y: self[0](y) + x, x.tanh(), use_reentrant=use_reentrant)

    net = Net(nn.Linear(3, 3))
    assert_converts(net, net)


def test_a_gradient_in_forward_is_the_functions_own():
    reverse = function(lambda _, x: x * 1, backward=lambda _, gradient: gradient * -3)

    def force(x):
        with torch.enable_grad():
            y = (x + 1).requires_grad_()
            return torch.autograd.grad((reverse(y) * x).sum(), y)[0]

    x = torch.randn(3)
    assert_close(results(tenon.from_torch(force, torch.ones(3)), x)["output"], x * -3)


def test_a_function_that_the_example_does_not_reach_is_refused():
    inner = traced(OneInput(cosine), torch.ones(2))

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x) if x.sum() < 0 else x

    script = torch.jit.script(Outer())
    with pytest.raises(tenon.ModelError, match="Custom is a Function that the example does not"):
        tenon.from_torch(script, torch.ones(2))
    model = tenon.from_torch(script, -torch.ones(2))
    assert_close(results(model, -torch.ones(2))["output"], torch.ones(2).cos())
