"""Switches off 40 guards of stock rules, one at a time, and counts those that exploring finds.

    git worktree add ../guards
    python bench/guards/remove_guards.py patch ../guards
    ../guards/dev build tenon
    python bench/guards/remove_guards.py run ../guards/build/release/bin/tenon

The patch makes TENON_WITHOUT_GUARD=N switch off the Nth guard of sample.tsv. Exploring starts from
the cases in which the guard's rule fires with all guards on. A finding counts only if it goes away
when the guard is back. `draw` prints the conditions in the order from which the sample is taken.
A guard is a whole declining condition, drawn by hash from each rule file in turn.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from conditions import conditions_in, draw

ROOT = Path(__file__).resolve().parents[2]
SWITCH = """
#include <cstdlib>
inline bool IsGuardOff(int number) {
  static const char* const off = std::getenv("TENON_WITHOUT_GUARD");
  return off != nullptr && std::atoi(off) == number;
}
"""


@dataclass(frozen=True)
class Guard:
    rule: str
    file: str
    text: str


def read_sample() -> dict[int, Guard]:
    lines = Path(__file__).with_name("sample.tsv").read_text().splitlines()[1:]
    guards = [Guard(*line.split("\t")) for line in lines]
    return dict(enumerate((guard for guard in guards if guard.rule != "-"), 1))


def patch(copy: Path) -> None:
    for number, guard in read_sample().items():
        found = [c for c in conditions_in(copy, guard.file) if c.text == guard.text]
        if not found:
            sys.exit(f"{guard.file} no longer has the condition {guard.text}")
        switch = "IsGuardOff({}) || ({})" if found[0].passes_as else "!IsGuardOff({}) && ({})"
        source = (copy / guard.file).read_text()
        switched = "(" + switch.format(number, guard.text) + ")"
        (copy / guard.file).write_text(source[: found[0].start] + switched + source[found[0].end :])
    with (copy / "passes/onnx/rules/rule_support.h").open("a") as header:
        header.write(SWITCH)


def firing_cases(rule: str) -> str:
    """A case's expectation lists the rules that fire in it."""
    cases = []
    for path in sorted((ROOT / "tests" / "tir").rglob("*.tir")):
        head, *parts = re.split(r"(?m)^(?====)", path.read_text())
        for part in parts:
            title, _, rest = part.partition("\n")
            given, _, expected = rest.partition("\n---\n")
            fired = re.search(r"(?m)^rules: (.*)", expected)
            if fired and rule in re.split(r"[ ,]+", fired[1]):
                settings = re.findall(r"(?m)^(passes|skip)(:.*\n)", head)
                shared = "".join(k + v for k, v in settings if not re.search(f"(?m)^{k}:", given))
                cases.append(f"{title}\n{shared}{given}\n")
    return "".join(cases)


def find_fault(tenon: Path, number: int, guard: Guard, seconds: float, folder: Path) -> str | None:
    """The heading of the first finding that is due to the guard."""
    cases, shrunk = folder / "cases.tir", folder / "shrunk.tir"
    cases.write_text(firing_cases(guard.rule))
    explore = [str(tenon), "test", "--explore"]
    with subprocess.Popen(
        [*explore, "--seconds", str(seconds), cases],
        env={**os.environ, "TENON_WITHOUT_GUARD": str(number)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        case = ""
        for line in process.stdout or ():
            case = line if line.startswith("===") else case + line
            if line != "unchanged\n":
                continue
            shrunk.write_text(case)
            guarded = subprocess.run([*explore, "--variants", "0", shrunk], capture_output=True)
            if b"FAILED" not in guarded.stdout:
                process.kill()
                return str(case.splitlines()[0].removeprefix("=== "))
    return None


def run(tenon: Path, seconds: float, only: list[int]) -> None:
    guards = {n: guard for n, guard in read_sample().items() if not only or n in only}
    found = 0
    for number, guard in guards.items():
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            fault = find_fault(tenon, number, guard, seconds, Path(folder))
        took = time.monotonic() - start
        is_found = fault is not None and took <= seconds
        found += is_found
        verdict = fault if is_found else f"MISSED {guard.text}"
        print(f"{number:2} {took:4.1f} s  {guard.rule}  {verdict}", flush=True)
    print(f"{found} of {len(guards)} found")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("draw")
    commands.add_parser("patch").add_argument("copy", type=Path)
    runner = commands.add_parser("run")
    runner.add_argument("tenon", type=Path)
    runner.add_argument("--seconds", type=float, default=20)
    runner.add_argument("--only", type=int, nargs="+", default=[])
    arguments = parser.parse_args()
    if arguments.command == "draw":
        for condition in draw(ROOT):
            print(condition.file, condition.text, sep="\t")
    elif arguments.command == "patch":
        patch(arguments.copy)
    else:
        run(arguments.tenon, arguments.seconds, arguments.only)


if __name__ == "__main__":
    main()
