"""Prints Markdown tables of how time and memory grow from 100,000 to 1,000,000 nodes, and with
ten times the size of each model of growing_models.py.

    ./dev build && ./dev exec python bench/scaling.py [--filter REGEX] [--valgrind NODES]

Each measurement is a process of its own. Time is processor time, the best of a few runs in which
the sizes take turns. A pass's time includes verifying what it changed, and its memory is the
process's peak during the pass, with the graph, less what the process held before there was one.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from growing_models import CASES

TOPOLOGIES = ("chain", "fan-out", "dag", "nested")
COMMAND = "tenon opt"
TIME_LIMIT = 13
MEMORY_LIMIT = 11
EDITS_LIMIT = 2
MODELS_LIMIT = 15
# A case is repeated until it has taken this long, or three times as long if it misses the limit.
SECONDS_A_CASE = 1.5


@dataclass
class Cost:
    name: str
    seconds: float
    bytes: int = 0
    instructions: int | None = None
    edits: int | None = None


@dataclass
class Growth:
    small: Cost
    large: Cost

    @property
    def time(self) -> float:
        return self.large.seconds / self.small.seconds

    @property
    def memory(self) -> float:
        return self.large.bytes / self.small.bytes


def output_of(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def best(runs: Iterable[Cost]) -> Cost:
    return min(runs, key=lambda cost: cost.seconds)


class Runner:
    def __init__(self, programs: Path, folder: Path, sizes: tuple[int, int], runs: int) -> None:
        self.tenon = programs / "tenon"
        self.probe = programs / "tenon_scaling_probe"
        self.folder = folder
        self.sizes = sizes
        self.runs = runs

    def stock_passes(self) -> list[str]:
        listing = output_of(self.tenon, "passes").split("\n\n")[0]
        return re.findall(r"^  ([a-z]\S*)", listing, re.MULTILINE)

    def costs(self, *arguments: object) -> list[Cost]:
        return [Cost(**json.loads(line)) for line in output_of(self.probe, *arguments).splitlines()]

    def command(self, topology: str, nodes: int) -> list[object]:
        model = self.folder / f"{topology}-{nodes}.onnx"
        if not model.exists():
            output_of(self.probe, "write", topology, nodes, model)
        return [self.tenon, "opt", model, "--quiet", "-o", self.folder / "out.onnx"]

    def once(self, case: str, topology: str, nodes: int) -> list[Cost]:
        if case == COMMAND:
            return self.costs("run", *self.command(topology, nodes))
        steps = self.costs("passes", topology, nodes, case)
        # A survey only reads.
        if idle := [
            step.name for step in steps if not step.edits and step.name != "survey-fusions"
        ]:
            sys.exit(f"{', '.join(idle)} had nothing to do on {topology}")
        return steps

    def growth(self, case: str, topology: str) -> list[Growth]:
        """One for each step of the case."""
        start = time.monotonic()
        small: list[list[Cost]] = []
        large: list[list[Cost]] = []
        while True:
            # One slow run of the small graph would flatter the ratio.
            small.append(self.once(case, topology, self.sizes[0]))
            large.append(self.once(case, topology, self.sizes[1]))
            small.append(self.once(case, topology, self.sizes[0]))
            by_step = zip(zip(*small, strict=True), zip(*large, strict=True), strict=True)
            steps = [Growth(best(few), best(many)) for few, many in by_step]
            misses = any(step.time > TIME_LIMIT for step in steps)
            budget = SECONDS_A_CASE * (3 if misses else 1)
            if len(large) == self.runs or time.monotonic() - start > budget:
                return steps

    def simulated_instructions(self, *command: object) -> int:
        counts = self.folder / "cachegrind.out"
        tool = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--log-file=/dev/null"]
        output_of(*tool, f"--cachegrind-out-file={counts}", *command)
        return int(counts.read_text().rsplit("summary:", 1)[1])

    def count_instructions(self, case: str, step: int, topology: str, nodes: int) -> int:
        """Those of a process that ends after the step, less those of one that ends before it."""
        if case == COMMAND:
            return self.simulated_instructions(*self.command(topology, nodes))
        before, after = (
            self.simulated_instructions(self.probe, "passes", topology, nodes, case, count)
            for count in (step, step + 1)
        )
        return after - before


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n\n| {' | '.join(head)} |\n|---|{'--:|' * (len(head) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def ratio(value: float, limit: float) -> str:
    return f"**{value:.1f}**" if value > limit else f"{value:.1f}"


def report_growth(runner: Runner, cases: list[str], topologies: list[str], valgrind: int) -> None:
    rows: dict[str, list[Growth]] = {}
    misses: list[tuple[str, int, str, Growth]] = []
    for case in cases:
        for topology in topologies:
            print(f"measuring {case} on {topology}", file=sys.stderr)
            for index, step in enumerate(runner.growth(case, topology)):
                rows.setdefault(step.large.name, []).append(step)
                if step.time > TIME_LIMIT:
                    misses.append((case, index, topology, step))

    small, large = (f"{nodes:,}" for nodes in runner.sizes)
    print_table(
        f"Seconds at {large} nodes, and their ratio to {small} (at most {TIME_LIMIT})",
        ["", *topologies],
        (
            [f"`{name}`", *(f"{g.large.seconds:.3f} ({ratio(g.time, TIME_LIMIT)})" for g in row)]
            for name, row in rows.items()
        ),
    )
    print_table(
        f"Peak MB at {large} nodes, and their ratio to {small} (at most {MEMORY_LIMIT})",
        ["", *topologies],
        (
            [
                f"`{name}`",
                *(f"{g.large.bytes / 1e6:.0f} ({ratio(g.memory, MEMORY_LIMIT)})" for g in row),
            ]
            for name, row in rows.items()
        ),
    )

    def instruction_rows() -> Iterator[list[str]]:
        for case, index, topology, step in misses:
            few, many = step.small.instructions, step.large.instructions
            nodes = runner.sizes[1]
            if valgrind and not (few and many):
                nodes = valgrind
                few, many = (
                    runner.count_instructions(case, index, topology, n)
                    for n in (nodes // 10, nodes)
                )
            counts = (
                [f"{few / 1e6:,.0f}", f"{many / 1e6:,.0f}", f"{many / few:.2f}"]
                if few and many
                else ["no counters: use --valgrind", "", ""]
            )
            yield [f"`{step.large.name}` on {topology}", f"{step.time:.1f}", f"{nodes:,}", *counts]

    if misses:
        print_table(
            "Millions of instructions where the time missed",
            ["", "Time ratio", "Nodes", "At a tenth", "At all", "Ratio"],
            instruction_rows(),
        )


def report_edits(runner: Runner, topologies: list[str]) -> None:
    sizes = (runner.sizes[1] // 100, runner.sizes[1])

    def row(topology: str) -> list[str]:
        rounds = [
            [runner.costs("edits", topology, n)[0] for n in sizes] for _ in range(runner.runs)
        ]
        step = Growth(*map(best, zip(*rounds, strict=True)))
        if step.large.edits != 10:
            sys.exit(f"the pass made {step.large.edits} edits")
        times = (f"{cost.seconds * 1e6:.2f}" for cost in (step.small, step.large))
        return [topology, *times, ratio(step.time, EDITS_LIMIT)]

    print_table(
        "Microseconds to verify a pass of ten edits",
        ["", *(f"{nodes:,} nodes" for nodes in sizes), f"Ratio (at most {EDITS_LIMIT})"],
        map(row, topologies),
    )


def report_dataflow(runner: Runner, topologies: list[str]) -> None:
    def cell(direction: str, topology: str) -> str:
        rounds = [
            [runner.costs("dataflow", topology, n, direction)[0] for n in runner.sizes]
            for _ in range(runner.runs)
        ]
        step = Growth(*map(best, zip(*rounds, strict=True)))
        if not step.small.edits:
            sys.exit(f"no rule consulted the analysis on {topology}")
        return f"{step.large.seconds:.3f} ({ratio(step.time, TIME_LIMIT)})"

    print_table(
        f"Seconds of a rule that consults a dataflow analysis at {runner.sizes[1]:,} nodes, "
        f"and their ratio to a tenth (at most {TIME_LIMIT})",
        ["", *topologies],
        ([way, *(cell(way, each) for each in topologies)] for way in ("forward", "backward")),
    )


def report_models(runner: Runner, names: list[str], scale: float) -> None:
    def row(name: str) -> list[str]:
        case = CASES[name]
        size = max(round(case.size * scale / 10), 2) * 10
        commands: list[list[object]] = []
        for each in (size // 10, size):
            path = runner.folder / f"model-{len(commands)}.onnx"
            path.write_bytes(case.model(each).SerializeToString())
            commands.append([runner.tenon, "opt", path, "-o", runner.folder / "out.onnx"])
        statistics = output_of(*commands[1], "--stats")
        if case.rule and not re.search(rf"^{case.rule} +[1-9]", statistics, re.MULTILINE):
            sys.exit(f"{case.rule} had nothing to do on '{name}'")
        rounds = [[runner.costs("run", *c, "-q")[0] for c in commands] for _ in range(runner.runs)]
        step = Growth(*map(best, zip(*rounds, strict=True)))
        return [
            name.capitalize(),
            f"`{case.rule}`" if case.rule else "",
            f"{size:,}",
            f"{step.large.seconds:.3f} ({ratio(step.time, MODELS_LIMIT)})",
            f"{step.large.bytes / 1e6:.0f}",
        ]

    print_table(
        f"`tenon opt` on growing models, and the ratio to a tenth (at most {MODELS_LIMIT})",
        ["", "Rule", "Size", "Seconds", "Peak MB"],
        map(row, names),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--filter",
        default="",
        help="picks among the passes, 'torch', 'tenon opt', 'edits', 'dataflow', 'model: NAME'",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the models' sizes")
    parser.add_argument("--topology", action="append", choices=TOPOLOGIES)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the larger size")
    parser.add_argument("--runs", type=int, default=3, help="the most runs of a case")
    parser.add_argument(
        "--valgrind",
        type=int,
        default=0,
        metavar="NODES",
        help="without hardware counters, count instructions at this size and a tenth of it",
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build/release")
    arguments = parser.parse_args()
    topologies = arguments.topology or list(TOPOLOGIES)
    sizes = (arguments.nodes // 10, arguments.nodes)
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.build / "bin", Path(folder), sizes, max(arguments.runs, 1))
        # The probe refuses a pass that has no workload, so none is forgotten.
        passes = ["torch" if name.startswith("torch-") else name for name in runner.stock_passes()]
        cases = [c for c in dict.fromkeys([COMMAND, *passes]) if re.search(arguments.filter, c)]
        has_edits = re.search(arguments.filter, "edits")
        has_dataflow = re.search(arguments.filter, "dataflow")
        models = [name for name in CASES if re.search(arguments.filter, f"model: {name}")]
        if not cases and not has_edits and not has_dataflow and not models:
            parser.error("the filter matches nothing")
        if cases:
            report_growth(runner, cases, topologies, arguments.valgrind)
        if has_edits:
            report_edits(runner, topologies)
        if has_dataflow:
            report_dataflow(runner, topologies)
        if models:
            report_models(runner, models, arguments.scale)


if __name__ == "__main__":
    main()
