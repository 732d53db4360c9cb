"""Python passes and rules under Tenon, beside the same under onnx-ir and onnxscript's rewriter.

The pass is timed with loading and saving. It counts the uses of every output, labels each node
that gives a tensor of rank 4, and puts an Identity after each Add. The rules are timed alone, on a
model that is loaded already. Tenon verifies its input and each change, and the peers do not.

Where the rewriter fails, neither tool's rules count.

The tools take turns in one process, and each one's best run counts. It needs the corpus's Python,
with the package tenon on its path.
"""

import gc
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx_ir
from onnxscript.rewriter import pattern

import corpus
import tenon

ROUNDS = 3
Function = Callable[..., Any]

# A pattern and its replacement, which both tools take as they are. None adds a rounding.
RULES: dict[str, tuple[Function, Function]] = {
    "double-neg": (lambda op, x: op.Neg(op.Neg(x)), lambda op, x: x),
    "identity": (lambda op, x: op.Identity(x), lambda op, x: x),
    "concat-of-one": (lambda op, x: op.Concat(x), lambda op, x: x),
    "bias-as-sum": (
        lambda op, x, w, b: op.Add(op.MatMul(x, w), b),
        lambda op, x, w, b: op.Sum(op.MatMul(x, w), b),
    ),
    "mul-by-one": (lambda op, x: op.Mul(x, 1), lambda op, x: x),
    "div-by-one": (lambda op, x: op.Div(x, 1), lambda op, x: x),
    "square": (lambda op, x: op.Pow(x, 2), lambda op, x: op.Mul(x, x)),
    "add-of-neg": (lambda op, x, y: op.Add(x, op.Neg(y)), lambda op, x, y: op.Sub(x, y)),
    "where-not": (
        lambda op, c, x, y: op.Where(op.Not(c), x, y),
        lambda op, c, x, y: op.Where(c, y, x),
    ),
    "relu-of-add": (
        lambda op, x, y: op.Relu(op.Add(x, y)),
        lambda op, x, y: op.Relu(op.Sum(x, y)),
    ),
}


def edit_with_tenon(source: Path, result: Path) -> int:
    uses = 0

    def edit(graph: tenon.Graph) -> None:
        nonlocal uses
        for node in graph.walk():
            if node.domain == "tenon":  # an initializer, which is no node to onnx-ir
                continue
            for value in node.outputs:
                uses += len(value.uses)
            shape = node.outputs[0].shape
            if shape is not None and len(shape) == 4:
                node.name += "/image"
            if node.op == "Add":
                total = node.outputs[0]
                copy = tenon.Builder.after(node).create("Identity", [total])
                total.replace_all_uses_except(copy.outputs[0], copy)

    model = tenon.load(source)
    model.run(edit)
    model.save(result)
    return uses


def edit_with_onnx_ir(source: Path, result: Path) -> int:
    uses = 0
    model = onnx_ir.load(source)
    for node in list(model.graph.all_nodes()):
        for value in node.outputs:
            uses += len(value.uses())
        shape = node.outputs[0].shape
        if shape is not None and len(shape) == 4:
            node.name = f"{node.name}/image"
        if node.op_type == "Add":
            total = node.outputs[0]
            readers = list(total.uses())
            copy = onnx_ir.node("Identity", [total])
            node.append(copy)
            for reader, index in readers:
                reader.replace_input_with(index, copy.outputs[0])
    onnx_ir.save(model, result)
    return uses


def timed(work: Function, *arguments: object) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def main() -> None:
    arguments = corpus.argument_parser(__doc__).parse_args()
    ours = tenon.RuleSet(tenon.Rule(*parts, name=name) for name, parts in RULES.items())
    # Tenon's patterns take a commutative operator's operands in either order.
    theirs = pattern.RewriteRuleSet(
        [pattern.RewriteRule(*parts) for parts in RULES.values()], commute=True
    )
    corpus.print_header(
        "Model", "Pass, ms", "onnx-ir", "Ratio", "Rules, ms", "onnxscript", "Ratio", "Rewrites"
    )
    rows = []

    def show(name: str, row: list[float], rewrites: str = "") -> None:
        cells = [f"{1000 * seconds:.1f}" for seconds in row]
        ratios = f"{row[1] / row[0]:.1f}", f"{row[3] / row[2]:.1f}" if row[2] else ""
        corpus.print_row(name, *cells[:2], ratios[0], *cells[2:], ratios[1], rewrites)

    for source, result in corpus.models(arguments):
        best = [math.inf] * 4
        for _ in range(ROUNDS):
            runs = []
            for edit in (edit_with_tenon, edit_with_onnx_ir):
                runs.append(timed(edit, source, result))
                result.unlink()
            runs.append(timed(tenon.load(source).run, ours))
            try:
                runs.append(timed(theirs.apply_to_model, onnx_ir.load(source)))
            except ValueError:  # on an Identity that gives a block's result
                runs[2:] = [(0, runs[2][1]), (0, "failed")]
            best = [min(seconds, run[0]) for seconds, run in zip(best, runs, strict=True)]
        rewrites = sum(runs[2][1].statistics[0].rules.values())
        show(source.stem, best, f"{rewrites}, {runs[3][1]}")
        rows.append(best)
    show("All", [sum(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
