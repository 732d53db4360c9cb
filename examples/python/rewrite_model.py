"""Runs a pass and a rule among the stock passes. See docs/use/python.md."""

import tenon

model = tenon.load("model.onnx")


def strip_markers(graph: tenon.Graph) -> None:
    for node in graph.walk("profiler::Marker"):
        node.replace_with(node.inputs[0])


@tenon.rule(lambda op, x: op.Neg(op.Neg(x)))
def double_neg(op: tenon.Match, x: tenon.Value) -> tenon.Value:
    return x


model.run(["dce", strip_markers, double_neg, "default"], check=True)
model.save("small.onnx")
