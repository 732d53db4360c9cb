"""Makes models of graphs, several in one, and takes them apart again."""

from collections.abc import Sequence

import onnx
from onnx import helper

from roundings import all_graphs


def make_model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    version = max(4, helper.find_min_ir_version_for(imports))
    imports.append(helper.make_opsetid("com.microsoft", 1))
    return helper.make_model(graph, opset_imports=imports, ir_version=version)


def merge(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    merged = onnx.ModelProto()
    merged.CopyFrom(models[0])
    for model in models[1:]:
        merged.graph.MergeFrom(model.graph)
    return merged


class Parts:
    """Takes the graphs of a merged model apart again."""

    def __init__(self, merged: onnx.ModelProto) -> None:
        self.graph = merged.graph
        self.opset = merged.opset_import[0].version
        self.producers = {name: i for i, node in enumerate(self.graph.node) for name in node.output}
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.declared = {info.name: info for info in (*self.graph.value_info, *self.graph.output)}

    def like(self, original: onnx.GraphProto, outputs: Sequence[str] = ()) -> onnx.ModelProto:
        """The part with the original's inputs, and these outputs or else all of its."""
        outputs = outputs or [value.name for value in original.output]
        needed, pending = set(outputs), list(outputs)
        while pending:
            if (index := self.producers.get(pending.pop())) is None:
                continue
            holder = onnx.GraphProto(node=[self.graph.node[index]])
            names = {name for g in all_graphs(holder) for node in g.node for name in node.input}
            pending += names - needed - {""}
            needed |= names
        names = needed - {""}
        graph = helper.make_graph(
            [
                self.graph.node[i]
                for i in sorted({self.producers[n] for n in names & self.producers.keys()})
            ],
            original.name,
            original.input,
            [self.declared[name] for name in outputs],
            [self.initializers[name] for name in sorted(names & self.initializers.keys())],
            value_info=[
                self.declared[n] for n in sorted(names & self.declared.keys() - set(outputs))
            ],
        )
        return make_model(graph, self.opset)
