#!/usr/bin/env python3
"""Optimize a set of models, judge each result, and print Tenon's operator counts beside its peers'.

The folder is one that make_corpus.py, make_deployed.py or make_field.py filled. The peers' figures
come from peers.tsv; --peer-python and --onnxsim run them anew, and update that file. A tool's total
takes the input's count where its result is not right. Exits 1 if a result of Tenon's is wrong, has
more operators than the best right one of a peer, or grows a file of over 1 MB by more than 5%.
"""

import csv
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import corpus
import judge
import run_peer

HERE = Path(__file__).resolve().parent


@dataclass
class Result:
    operators: int | None
    verdict: str

    def __str__(self) -> str:
        if self.operators is None:
            return self.verdict
        flaw = "" if self.verdict == "ok" else f" ({self.verdict.split(':')[0]})"
        return f"{self.operators:,}{flaw}"


def recorded_results() -> dict[str, dict[str, Result]]:
    results: dict[str, dict[str, Result]] = defaultdict(dict)
    with (HERE / "peers.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            operators = int(row["operators"]) if row["operators"] else None
            results[row["model"]][row["tool"]] = Result(operators, row["verdict"])
    return results


def judged(model: Path, optimized: Path) -> Result:
    return Result(judge.count_operators(optimized), judge.verdict(model, optimized))


def record(results: dict[str, dict[str, Result]]) -> None:
    with (HERE / "peers.tsv").open("w") as file:
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        table.writerow(["model", "tool", "operators", "verdict"])
        for model, by_tool in sorted(results.items()):
            # A failure's details may name a scratch file.
            rows = (
                [model, tool, r.operators, r.verdict.split(":")[0]] for tool, r in by_tool.items()
            )
            table.writerows(rows)


def peer_result(command: list[str | Path], model: Path, scratch: Path) -> Result:
    scratch.unlink(missing_ok=True)
    try:
        subprocess.run([*command, model, scratch], capture_output=True, check=True, timeout=120)
    except subprocess.CalledProcessError:
        return Result(None, "crashed")
    except subprocess.TimeoutExpired:
        return Result(None, "hung")
    return judged(model, scratch)


def main() -> int:
    parser = corpus.argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that has the peers")
    parser.add_argument("--onnxsim", type=Path, help="the npm prefix; see run_onnxsim.mjs")
    arguments = parser.parse_args()
    commands: dict[str, list[str | Path]] = {}
    for peer in run_peer.PEERS if arguments.peer_python else ():
        commands[peer] = [arguments.peer_python, HERE / "run_peer.py", peer]
    if arguments.onnxsim:
        commands["onnxsim"] = [
            "node",
            "--single-threaded",
            HERE / "run_onnxsim.mjs",
            arguments.onnxsim,
        ]
    recorded = recorded_results()
    tools = [*run_peer.PEERS, "onnxoptimizer", "onnxsim"]
    totals: Counter[str] = Counter()
    right: Counter[str] = Counter()
    problems = []

    corpus.print_header("Model", "Input", *tools, "Best right peer", "Tenon")
    for model, scratch in corpus.models(arguments):
        peers = recorded[model.stem]
        for peer, command in commands.items():
            peers[peer] = peer_result(command, model, scratch)
            record(recorded)
        corpus.optimize(arguments.tenon, model, scratch)
        ours = judged(model, scratch)
        before = judge.count_operators(model)
        best = min((r.operators or 0 for r in peers.values() if r.verdict == "ok"), default=before)
        cells = (peers.get(tool, "") for tool in tools)
        corpus.print_row(model.stem, f"{before:,}", *cells, f"{best:,}", ours)

        totals.update(input=before, best=best, tenon=ours.operators or 0)
        for tool, result in peers.items():
            totals[tool] += (result.operators or 0) if result.verdict == "ok" else before
        right.update(tool for tool, r in {**peers, "tenon": ours}.items() if r.verdict == "ok")
        size, new_size = model.stat().st_size, scratch.stat().st_size
        if ours.verdict != "ok":
            problems.append(f"{model.stem}: {ours.verdict}")
        if (ours.operators or 0) > best:
            problems.append(f"{model.stem}: more operators than the best peer")
        if size > 1e6 and new_size > 1.05 * size:
            problems.append(f"{model.stem}: grew from {size:,} to {new_size:,} bytes")

    sums = (
        f"{totals[key]:,}" if key in totals else "" for key in ("input", *tools, "best", "tenon")
    )
    corpus.print_row("Operators", *sums)
    corpus.print_row("Right results", "", *(right[tool] for tool in tools), "", right["tenon"])
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
