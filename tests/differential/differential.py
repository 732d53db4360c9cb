"""Optimizes generated graphs, and compares each with its original under ONNX Runtime.

    differential.py --graphs 20000 [--first SEED] [--passes PIPELINE] [--save FOLDER]

With --exact, every bit must stay. Without, results must stay up to rounding, with the runtime's own
optimizer off and on. A graph depends only on its seed. Exits 1 on a mismatch, or with --all-rules
if a rule never fired.

Graphs are of opsets 7 to 24, with dynamic sizes, shared values, nested blocks, one name for two
sizes, and stale declared shapes. One in four also gets `fuse-composites`. One in five has
whole-number weights and ends in steps, and no difference in those is excused as rounding. Nor does
a second referee excuse one in finite float32 values under the defaults.
"""

import argparse
import contextlib
import faulthandler
import importlib
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from builder import Builder, T
from parts import Parts, make_model, merge
from referee import Referee
from steps import end_in_steps

for module in sorted(Path(__file__).parent.glob("motifs_*.py")):
    importlib.import_module(module.stem)

OPSETS = (17, 13, 20, 11, 23, 9, 18, 24, 12, 21, 7, 14, 20, 10, 24, 15, 23)
# Graphs with neighbouring seeds share an opset, and go through one process as one model.
BATCH = 20
# One batch in four also takes the opt-in fusions.
OPT_IN = "default,fuse-composites,default"


@dataclass
class Report:
    compared: int = 0
    # ONNX's checker or ONNX Runtime refuses the original, or it fails on all of its inputs.
    skipped: int = 0
    ill_conditioned: set[int] = field(default_factory=set)
    # ONNX Runtime shows a difference that ONNX's reference implementation does not.
    runtime_alone: set[int] = field(default_factory=set)
    mismatches: dict[int, str] = field(default_factory=dict)
    rewrites: Counter[str] = field(default_factory=Counter)
    rules: list[str] = field(default_factory=list)

    def add(self, other: "Report") -> None:
        self.compared += other.compared
        self.skipped += other.skipped
        self.ill_conditioned |= other.ill_conditioned
        self.runtime_alone |= other.runtime_alone
        self.mismatches |= other.mismatches
        self.rewrites += other.rewrites

    @property
    def idle_rules(self) -> list[str]:
        return [rule for rule in self.rules if not self.rewrites[rule]]


def opset_of(seed: int) -> int:
    return OPSETS[seed // BATCH % len(OPSETS)]


def generate(seed: int) -> Referee | None:
    g = Builder(seed, opset_of(seed))
    g.add_motifs()
    if g.counts:
        end_in_steps(g)
    model = make_model(g.finish(), g.opset)
    try:
        referee = Referee(model, g)
    except Exception:  # ONNX Runtime's errors share no base class
        return None
    return referee if referee.cases and g.outputs else None


@dataclass
class Tester:
    tenon: Path
    passes: str | None
    folder: Path
    save: Path | None = None
    report: Report = field(default_factory=Report)

    def optimize(self, model: onnx.ModelProto, flags: list[str]) -> onnx.ModelProto | str:
        """The optimized model, or what went wrong."""
        source, result = self.folder / "in.onnx", self.folder / "out.onnx"
        onnx.save(model, source)
        command = [self.tenon, "opt", source, "-o", result, *flags, "--stats"]
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
        # These graphs run, so a rewrite that had to be undone is the rule's fault.
        if run.returncode or "-undone]" in run.stderr:
            return f"exit {run.returncode}: {run.stderr.strip()[:600]}"
        for name, count in re.findall(
            r"^ *(\S+) +([\d,]+) ", run.stdout + run.stderr, re.MULTILINE
        ):
            if name in self.report.rules:
                self.report.rewrites[name] += int(count.replace(",", ""))
        return onnx.load(result)

    def check(self, batch: dict[int, Referee], passes: str, exact: bool) -> None:
        flags = ["--passes", passes, *["--exact"] * exact]
        label = " ".join(flags)
        result = self.optimize(merge([referee.model for referee in batch.values()]), flags)
        if isinstance(result, str):
            for seed in batch if len(batch) > 1 else []:
                self.check({seed: batch[seed]}, passes, exact)
            if not self.report.mismatches.keys() & batch:
                self.fail(
                    min(batch), f"{label}: {result}", onnx.load(self.folder / "in.onnx"), None
                )
            return
        parts = Parts(result)
        for seed, referee in batch.items():
            optimized = parts.like(referee.model.graph)
            verdict = referee.judge(optimized, exact, opt_in=passes == OPT_IN and not exact)
            if verdict.problem:
                self.fail(seed, f"{label}: {verdict.problem}", referee.model, optimized)
                continue
            if verdict.ill_conditioned:
                self.report.ill_conditioned.add(seed)
            if verdict.runtime_alone:
                self.report.runtime_alone.add(seed)

    def fail(
        self, seed: int, problem: str, before: onnx.ModelProto, after: onnx.ModelProto | None
    ) -> None:
        self.report.mismatches[seed] = problem
        for name, model in (("before", before), ("after", after)):
            if self.save and model:
                self.save.mkdir(parents=True, exist_ok=True)
                onnx.save(model, self.save / f"{seed}.{name}.onnx")


def list_rules(tenon: Path) -> list[str]:
    listing = subprocess.run([tenon, "passes"], capture_output=True, text=True, check=True).stdout
    groups = re.findall(
        r"Rules in the group '(?:peephole|simplify|composites)'.*:((?:\n +.*)+)", listing
    )
    return sorted({name for group in groups for name in re.findall(r"[\w-]+", group)})


def runs(seed: int) -> bool:
    return generate(seed) is not None


def check_seeds(tester: Tester, seeds: list[int]) -> Report:
    batch = {seed: referee for seed in seeds if (referee := generate(seed))}
    tester.report.skipped = len(seeds) - len(batch)
    tester.report.compared = len(batch)
    if batch:
        tester.check(batch, tester.passes or OPT_IN, exact=True)
        tester.check(batch, tester.passes or "default", exact=False)
        if not tester.passes and seeds[0] // BATCH % 4 == 0:
            tester.check(batch, OPT_IN, exact=False)
    return tester.report


class Worker:
    """Another process, since ONNX Runtime crashes on a few graphs with empty tensors."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, initializer=faulthandler.disable)

    def call(self, function: Callable[..., T], *arguments: object) -> T | None:
        try:
            return self.pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1, initializer=faulthandler.disable)
            return None

    def close(self) -> None:
        self.pool.shutdown()


def run(tenon: Path, seeds: range, passes: str | None = None, save: Path | None = None) -> Report:
    total = Report(rules=list_rules(tenon))
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Worker()) as worker:
        tester = Tester(tenon, passes, Path(folder), save, Report(rules=total.rules))
        for _, neighbours in itertools.groupby(seeds, lambda seed: seed // BATCH):
            batch = list(neighbours)
            if report := worker.call(check_seeds, tester, batch):
                total.add(report)
                continue
            for seed in batch:
                if not worker.call(runs, seed):
                    total.skipped += 1
                else:
                    crash = Report(mismatches={seed: "the runtime crashed on the result"})
                    total.add(worker.call(check_seeds, tester, [seed]) or crash)
    return total


def main() -> int:
    built = Path(__file__).resolve().parents[2] / "build/release/bin/tenon"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--graphs", type=int, default=1000, help="how many seeds to try")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--passes", help="another pipeline to test than the stock ones")
    parser.add_argument("--tenon", type=Path, default=built, help="the command under test")
    parser.add_argument("--save", type=Path, help="a folder for the graphs that mismatch")
    parser.add_argument("--all-rules", action="store_true", help="fail if a rule never fired")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.graphs)
    report = run(arguments.tenon, seeds, arguments.passes, arguments.save)
    for seed, problem in report.mismatches.items():
        print(f"seed {seed}: {problem}")
    print("the runtime's alone:", *sorted(report.runtime_alone))
    print("fired:", ", ".join(f"{rule} {count}" for rule, count in report.rewrites.most_common()))
    print("never fired:", ", ".join(report.idle_rules) or "none")
    print(
        f"{report.compared} graphs compared, {len(report.mismatches)} mismatches, "
        f"{len(report.ill_conditioned)} ill-conditioned, "
        f"{len(report.runtime_alone)} that differ in the runtime alone; "
        f"{report.skipped} that do not run were skipped"
    )
    return int(bool(report.mismatches or (arguments.all_rules and report.idle_rules)))


if __name__ == "__main__":
    sys.exit(main())
