"""Tenon beside MLIR on the same programs: how many times as fast, and the bytes a node.

    sudo apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev
    ./dev exec cmake -B build/release -DTENON_MLIR_PREFIX=/usr/lib/llvm-22
    ./dev build tenon_side mlir_side
    ./dev exec python bench/mlir/beside_mlir.py

Both sides must end with the same numbers of nodes and of additions. MLIR is linked statically, with
its `arith` and `scf` dialects and its verifier off. Its DCE is one backward sweep, which is quicker
than its liveness analysis. Tenon runs its stock passes, and verifies what each changed. Verifying
the input is timed on neither side. `replace` redirects each value's uses and back. `peephole-200`
has 198 more rules, which never fire; only Tenon also tries them with swapped operands.

The sides take turns for up to seven processes of 2 to 30 runs each, and the best run counts. Bytes
are the growth of the resident set in building the largest graph.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parents[2]
PASSES = ("dce", "cse", "peephole", "peephole-200", "fold")
ROWS = ("build", "walk", "replace", *PASSES, "verify", "print", "parse")
SHAPES = ("chain", "fan-out", "random", "nested")
MOST_TURNS = 7
SECONDS_A_CELL = 3


@dataclass(frozen=True)
class Pair:
    """Seconds or bytes, for each node of the input."""

    tenon: float
    mlir: float

    @property
    def ratio(self) -> float:
        return self.mlir / self.tenon


def measure_once(programs: Path, row: str, shape: str, nodes: int) -> Pair:
    runs = max(2, min(30, 500_000 // nodes))
    amounts, counts = [], []
    for side in ("tenon_side", "mlir_side"):
        command = [str(programs / side), row, shape, str(nodes), str(runs)]
        amount, *rest = subprocess.check_output(command, text=True).split()
        counts.append([int(count) for count in rest])
        amounts.append(float(amount) / counts[-1][0])
    before, after, _ = counts[0]
    if counts[0] != counts[1] or (after < before) != (row in PASSES):
        sys.exit(f"{row}, {shape}, {nodes}: nodes before, nodes after and additions are {counts}")
    return Pair(*amounts)


def measure(programs: Path, row: str, shape: str, nodes: int) -> Pair:
    """A whole process can run at half speed on a shared machine, so the sides take turns."""
    deadline = time.monotonic() + SECONDS_A_CELL
    turns = [measure_once(programs, row, shape, nodes)]
    while len(turns) < MOST_TURNS and time.monotonic() < deadline:
        turns.append(measure_once(programs, row, shape, nodes))
    return Pair(min(turn.tenon for turn in turns), min(turn.mlir for turn in turns))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=ROOT / "build" / "release" / "bin")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    arguments = parser.parse_args()
    shapes, sizes = arguments.shapes, arguments.sizes

    print("Times as fast as MLIR at", " / ".join(f"{size:,}" for size in sizes), "nodes:\n")
    print_row("Row", *shapes, "Tenon, ns a node", "MLIR, ns a node", "Ratio")
    print_row("---", *["--:"] * (len(shapes) + 3))
    ratios = []
    for row in arguments.rows:
        table = [[measure(arguments.programs, row, s, size) for size in sizes] for s in shapes]
        pairs = [pair for cell in table for pair in cell]
        mean = Pair(geometric_mean(p.tenon for p in pairs), geometric_mean(p.mlir for p in pairs))
        cells = (" / ".join(f"{pair.ratio:.1f}" for pair in cell) for cell in table)
        print_row(
            row, *cells, *(f"{x:.1f}" for x in (mean.tenon * 1e9, mean.mlir * 1e9, mean.ratio))
        )
        ratios += [pair.ratio for pair in pairs]
    if ratios:
        print(f"\nGeometric mean {geometric_mean(ratios):.1f}, smallest {min(ratios):.2f}.")

    print(f"\nBytes a node at {max(sizes):,} nodes:\n")
    print_row("Shape", "Tenon", "MLIR", "Share")
    print_row("---", *["--:"] * 3)
    for shape in shapes:
        pair = measure(arguments.programs, "bytes", shape, max(sizes))
        print_row(shape, f"{pair.tenon:.0f}", f"{pair.mlir:.0f}", f"{1 / pair.ratio:.3f}")


if __name__ == "__main__":
    main()
