"""The passes of examples/faulty_passes, in Python. Each makes one mistake, for Tenon to catch:

python -m tenon opt examples/models/encoder.onnxtxt -o out.onnx \\
    --load-plugin examples/python/faulty_passes.py --passes dce,extra_unsqueeze,cse
"""

import tenon


def drop_block_result(graph: tenon.Graph) -> None:
    """Faulty: drops a block's last result."""
    for node in graph.walk("If", "Loop", "Scan"):
        node.blocks[0].erase_result(-1)
        return


def index_past_end(graph: tenon.Graph) -> None:
    """Faulty: reads one input past a node's last."""
    for node in graph.walk():
        if node.inputs and node.input(len(node.inputs)).has_one_use:
            return


def negative_dimension(graph: tenon.Graph) -> None:
    """Faulty: puts a negative size in a value's type."""
    for node in graph.walk():
        if node.inputs and (shape := node.output().shape):
            node.output().type = node.output().type.with_shape([*shape[:-1], -(2**63)])
            return


def extra_unsqueeze(graph: tenon.Graph) -> None:
    """Faulty: raises the rank of one operand of a Concat."""
    for concat in graph.walk("Concat"):
        unsqueezed = tenon.Builder.before(concat).Unsqueeze(concat.input(0), axes=[0])
        concat.set_input(0, unsqueezed)
        return


def use_before_definition(graph: tenon.Graph) -> None:
    """Faulty: moves a node above its operand."""
    for node in graph.walk():
        if node.inputs and (producer := node.input(0).producer):
            node.move_before(producer)
            return


@tenon.rule(lambda op, x: op.Erf(x))
def erf_to_tanh(op: tenon.Match, x: tenon.Value) -> tenon.Value:
    """Faulty: replaces Erf with Tanh, which is valid and wrong."""
    return op.Tanh(x)
