"""The custom operator of custom_lowering.cc, as a plugin in Python."""

import tenon


@tenon.lowering("acme::soft_cap(Tensor x, float cap=30.) -> Tensor")
def soft_cap(op: tenon.Builder, x: tenon.Value, cap: float) -> tenon.Value:
    return op.Mul(op.Tanh(op.Div(x, cap)), cap)
