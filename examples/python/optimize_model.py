"""Optimizes model.onnx, and says what is wrong with broken.onnx. See docs/use/python.md."""

import onnx

import tenon

tenon.optimize("model.onnx", output="small.onnx")

model = onnx.load("model.onnx")
fixed = tenon.optimize(model, input_shapes={"x": [1, 128, 4]}, check=True)
print(len(model.graph.node), "->", len(fixed.graph.node))

try:
    tenon.verify("broken.onnx")
except tenon.ModelError as error:
    for diagnostic in error.diagnostics:
        print(diagnostic.code, diagnostic.location, diagnostic.message)
