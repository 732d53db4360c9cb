#!/usr/bin/env python3
"""Time Tenon and torch.onnx.export from the same ExportedProgram to an optimized file.

    export_speed.py [--only-tenon] [--decompose] [NAME ...]

The architectures are those of the deployed set and of the corpus. Tenon's model is compared with
PyTorch on other sizes, 1 among them, and so is the one that it makes of the saved `.pt2` archive.
Exits with 1 if one is wrong, has more operators than PyTorch's, or if Tenon is less than 20 times
as fast in total. Runs in the environment that environment.yml describes, with Tenon's wheel
installed.
"""

import argparse
import gc
import logging
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch

import deployed_models
import make_corpus
import tenon
from convert_deployed import one_token
from convert_modules import first_fault, shortest
from corpus import print_header, print_row
from judge import count_operators

Feeds = list[dict[str, torch.Tensor]]
NAMES = [*(f"deployed/{name}" for name in deployed_models.ARCHITECTURES), *make_corpus.CASES]
LEAST_RATIO = 20


def architecture(name: str) -> tuple[Any, dict[str, dict[int, str]], Feeds]:
    """The module, its dynamic axes, and inputs, of which the first is the example."""
    torch.manual_seed(0)
    if name not in make_corpus.CASES:
        built = deployed_models.build(name.removeprefix("deployed/"))
        return built.module, built.axes, [*built.feeds, *(one_token(built, f) for f in built.feeds)]
    case = make_corpus.CASES[name]
    feeds = [case.inputs(0)]
    if case.axes:
        other = case.inputs(1)
        feeds += [other, {key: shortest(x, case.axes[key]) for key, x in other.items()}]
    return make_corpus.as_if_trained(case), case.axes, feeds


def capture(module: Any, axes: dict[str, dict[int, str]], feed: dict[str, torch.Tensor]) -> Any:
    shapes = torch.export.ShapesCollection()
    for name, tensor in feed.items():
        shapes[tensor] = dict.fromkeys(axes.get(name, ()), torch.export.Dim.DYNAMIC)
    return torch.export.export(module, tuple(feed.values()), dynamic_shapes=shapes)


def seconds_of(work: Callable[[], object]) -> float:
    """Of CPU time, which other programs on the machine do not add to."""
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, folder: Path, options: argparse.Namespace) -> tuple[bool, float, float]:
    """Prints a row. Returns whether all is well, and the seconds of Tenon and of PyTorch."""
    module, axes, feeds = architecture(name)
    try:
        program = capture(module, axes, feeds[0])
    except Exception:  # export raises unrelated types
        print_row(name, "torch.export cannot capture it", *[""] * 5)
        return True, 0, 0
    if options.decompose:
        program = program.run_decompositions()
    ours, theirs, names = folder / "tenon.onnx", folder / "torch.onnx", list(feeds[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tenon.TenonWarning)
        our_time = seconds_of(lambda: tenon.from_torch(program, output=ours, input_names=names))
    torch.export.save(program, folder / "model.pt2")
    read = tenon.optimize(folder / "model.pt2")
    ports = [each.name for each in read.graph.input]
    by_port = [dict(zip(ports, feed.values(), strict=True)) for feed in feeds]
    fault = first_fault(onnx.load(ours), module, feeds) or first_fault(read, module, by_port)
    checks = sum("torch-export-condition" in str(each.message) for each in caught)
    cells = name, fault or "right", checks, count_operators(ours), f"{our_time:.3f}"
    if options.only_tenon:
        print_row(*cells, "", "")
        return not fault, our_time, 0
    try:
        their_time = seconds_of(lambda: torch.onnx.export(program, f=theirs, verbose=False))
    except torch.onnx.OnnxExporterError:
        print_row(*cells, "fails", "")
        return not fault, 0, 0
    print_row(*cells, count_operators(theirs), f"{their_time:.2f}")
    return not fault and count_operators(ours) <= count_operators(theirs), our_time, their_time


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
    parser.add_argument("--only-tenon", action="store_true", help="leave out PyTorch's exporter")
    parser.add_argument("--decompose", action="store_true", help="run_decompositions() first")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such architecture: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    # Neither is timed while it imports its modules.
    first = torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
    tenon.from_torch(first)
    if not options.only_tenon:
        torch.onnx.export(first, verbose=False)
    print_header(
        "Architecture", "Result", "Checks", "Operators", "Seconds", "PyTorch's operators", "Seconds"
    )
    rows = []
    for name in options.names or NAMES:
        with TemporaryDirectory() as folder:
            rows.append(measure(name, Path(folder), options))
    is_well = all(row[0] for row in rows)
    if options.only_tenon:
        return int(not is_well)
    ratio = sum(row[2] for row in rows) / sum(row[1] for row in rows)
    print(f"\nTenon is {ratio:.1f} times as fast.")
    return int(not is_well or ratio < LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
