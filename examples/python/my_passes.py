"""An operator, an invariant, a pass and a rule, as a plugin:

python -m tenon opt model.onnx -o out.onnx --load-plugin my_passes.py --passes expand_scales,default
"""

import tenon


def check_scale(node: tenon.Node) -> str | None:
    return None if isinstance(node.attributes.get("by"), float) else "Scale needs the float `by`"


SCALE = tenon.Operator("demo::Scale", inputs=1, infer=lambda n: n.input().type, verify=check_scale)


@tenon.invariant
def no_scales(node: tenon.Node) -> str | None:
    """No demo::Scale is left."""
    return "a Scale is left" if node.op == "demo::Scale" else None


@tenon.graph_pass(promises=no_scales)
def expand_scales(graph: tenon.Graph, context: tenon.PassContext, *, limit: float = 1e4) -> None:
    """Writes demo::Scale as Mul."""
    for node in graph.walk("demo::Scale"):
        if abs(factor := node.attributes["by"]) > limit:
            context.warn(node, "large-scale", f"a factor of {factor} may overflow")
        node.replace_with(tenon.Builder.before(node).Mul(node.input(), factor))
        context.count("scales")


@tenon.rule(lambda op, x, p, q: op.Transpose(op.Transpose(x, perm=p), perm=q))
def join_transposes(
    op: tenon.Match, x: tenon.Value, p: list[int] | None, q: list[int] | None
) -> tenon.Value | None:
    """Transpose(Transpose(x)) -> Transpose(x)."""
    return op.Transpose(x, perm=[p[axis] for axis in q]) if p and q else None
