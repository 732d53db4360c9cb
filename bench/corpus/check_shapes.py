#!/usr/bin/env python3
"""Check every dimension that Tenon infers against the one that ONNX Runtime produces.

Each model is stripped of the shapes that it declares, then checked as it is and after the default
pipeline, on each stored input that it takes. Values inside branches and loops cannot be fetched, so
they are checked only through their owner's outputs. Exits 1 on a mismatch.

"No rank" counts the nodes with an output whose rank is unknown. On the deployed set,
--runtime-operators takes the models that ONNX Runtime's tools and onnxscript wrote, and exits 1
unless there is none.
"""

import functools
import operator
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

import corpus
import judge

WITH_RUNTIME_OPERATORS = ("nbits", "fused", "ortall", "qop", "qdq16")
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\w+|\S')
FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def evaluate(text: str, symbols: Mapping[str, int]) -> int:
    """The value of a size as Tenon spells it. Raises KeyError for a symbol that has none."""
    if text in symbols:
        return symbols[text]
    tokens = ["", *reversed(TOKEN.findall(text))]

    def factor() -> int:
        token: str = tokens.pop()
        if token == "-":
            return -factor()
        if tokens[-1] != "(":
            return int(token) if token.isdigit() else symbols[token.strip('"')]
        operands = []
        while tokens.pop() != ")":
            operands.append(total())
        return functools.reduce(FUNCTIONS[token], operands)

    def total() -> int:
        result, term = 0, factor()
        while tokens[-1] in ("+", "-", "*"):
            sign = tokens.pop()
            if sign == "*":
                term *= factor()
            else:
                result, term = result + term, factor() * (1 if sign == "+" else -1)
        return result + term

    return total()


def bind(inputs: Iterable[onnx.ValueInfoProto], feed: judge.Feed) -> dict[str, int]:
    """The size of each named axis, also by the name that it gets if an earlier one has its own."""
    return {
        name: size
        for value in inputs
        if value.name in feed and value.type.tensor_type.HasField("shape")
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True)
        if dim.dim_param
        for name in (dim.dim_param, f"{dim.dim_param}_of_{value.name}")
    }


@dataclass
class Tally:
    ranks: int = 0
    numbers: int = 0
    symbolic: int = 0
    unknown: int = 0
    mismatches: list[str] = field(default_factory=list)

    def add(
        self, value: onnx.ValueInfoProto, actual: Sequence[int], symbols: Mapping[str, int]
    ) -> None:
        if not value.type.tensor_type.HasField("shape"):
            self.unknown += len(actual)
            return
        self.ranks += 1
        inferred: list[int | None] = []
        for dim in value.type.tensor_type.shape.dim:
            if dim.HasField("dim_value"):
                self.numbers += 1
                inferred.append(dim.dim_value)
            elif dim.dim_param:
                self.symbolic += 1
                inferred.append(evaluate(dim.dim_param, symbols))
            else:
                self.unknown += 1
                inferred.append(None)
        pairs = zip(inferred, actual, strict=False)
        if len(inferred) != len(actual) or any(i not in (None, a) for i, a in pairs):
            stated = onnx.helper.printable_type(value.type)
            self.mismatches.append(f"{value.name}: {stated} is {inferred}, not {list(actual)}")


def strip_shapes(model: onnx.ModelProto) -> None:
    graphs = [model.graph]
    graphs += [a.g for n in judge.nodes(model.graph) for a in n.attribute if a.HasField("g")]
    for graph in graphs:
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")


def count_unranked(graph: onnx.GraphProto) -> int:
    ranked = {
        value.name
        for value in (*graph.value_info, *graph.output)
        if value.type.tensor_type.HasField("shape") or not value.type.HasField("tensor_type")
    }
    return sum(n.op_type != "Constant" and not ranked >= set(n.output) - {""} for n in graph.node)


def never_computed(graph: onnx.GraphProto) -> set[str]:
    """The kernels of the Skip normalizations leave out the mean and the deviation."""
    return {name for n in graph.node if n.op_type.startswith("Skip") for name in n.output[1:3]}


class Probe:
    """Runs a model for the shapes of all tensors that it declares."""

    def __init__(self, model: onnx.ModelProto) -> None:
        declared = (*model.graph.value_info, *model.graph.output)
        self.inputs = model.graph.input
        skipped = never_computed(model.graph)
        self.values = [
            v for v in declared if v.type.HasField("tensor_type") and v.name not in skipped
        ]
        # The runtime must not see the claims: it would plan its memory by them.
        bare = onnx.ModelProto()
        bare.CopyFrom(model)
        strip_shapes(bare)
        self.names = [f"shape {i}" for i in range(len(self.values))]
        for value, name in zip(self.values, self.names, strict=True):
            bare.graph.node.append(onnx.helper.make_node("Shape", [value.name], [name]))
            bare.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
        self.session = judge.session(bare.SerializeToString())

    def check(self, feed: judge.Feed, tally: Tally) -> None:
        symbols = bind(self.inputs, feed)
        for value, shape in zip(self.values, self.session.run(self.names, feed), strict=True):
            tally.add(value, shape.tolist(), symbols)


def main() -> int:
    parser = corpus.argument_parser(__doc__)
    parser.add_argument("--runtime-operators", action="store_true", help="see above")
    arguments = parser.parse_args()
    rows = []
    corpus.print_header("Model", "Numbers", "Expressions", "Unknown", "No rank", "Wrong")
    for path, scratch in corpus.models(arguments):
        if arguments.runtime_operators and not path.stem.endswith(WITH_RUNTIME_OPERATORS):
            continue
        model = onnx.load(path)
        run = judge.session(path).run
        feeds = [feed for feed in judge.stored_feeds(path) if not judge.failure(run, None, feed)]
        if not feeds:
            raise SystemExit(f"{path.name} takes none of its stored inputs")
        strip_shapes(model)
        stripped = scratch.with_suffix(".bare.onnx")
        onnx.save(model, stripped)
        tally, unranked = Tally(), 0
        for passes in ("infer-shapes", "default"):
            corpus.optimize(arguments.tenon, stripped, scratch, "--passes", passes)
            result = onnx.load(scratch)
            unranked += count_unranked(result.graph)
            probe = Probe(result)
            for feed in feeds:
                probe.check(feed, tally)
        rows.append((tally.numbers, tally.symbolic, tally.unknown, unranked, len(tally.mismatches)))
        corpus.print_row(path.stem, *rows[-1])
        for mismatch in tally.mismatches[:5]:
            print(mismatch, file=sys.stderr)
    if not rows:
        raise SystemExit(f"no such model in {arguments.corpus}")
    totals = [sum(column) for column in zip(*rows, strict=True)]
    corpus.print_row("All", *totals)
    return 1 if totals[-1] or (arguments.runtime_operators and totals[-2]) else 0


if __name__ == "__main__":
    sys.exit(main())
