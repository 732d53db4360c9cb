#!/usr/bin/env python3
"""Count the nodes that ONNX Runtime's own optimizer leaves of each model, with and without Tenon.

Exits 1 if a model has more with Tenon first: Tenon then took apart something that the runtime
would have fused.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort

import corpus
import judge


def operators_run(model: Path) -> Counter[str]:
    """The operators of a default session, at every depth."""
    with TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.optimized_model_filepath = str(Path(folder, "run.onnx"))
        ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        graph = onnx.load(options.optimized_model_filepath).graph
    return Counter(node.op_type for node in judge.nodes(graph) if node.op_type != "Constant")


def main() -> int:
    arguments = corpus.argument_parser(__doc__).parse_args()
    totals: Counter[str] = Counter()
    problems = []
    corpus.print_header("Model", "Tenon alone", "Runtime alone", "Tenon, then runtime")
    for model, scratch in corpus.models(arguments):
        corpus.optimize(arguments.tenon, model, scratch)
        ours = judge.count_operators(scratch)
        theirs, both = operators_run(model), operators_run(scratch)
        corpus.print_row(model.stem, ours, theirs.total(), both.total())
        totals.update(ours=ours, theirs=theirs.total(), both=both.total())
        if both.total() > theirs.total():
            problems.append(
                f"{model.stem}: more {dict(both - theirs)}, fewer {dict(theirs - both)}"
            )
    corpus.print_row("All", *totals.values())
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
