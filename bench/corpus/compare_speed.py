"""Time and peak memory of `tenon opt` beside its peers and `cp`, on each model of the corpus.

The figures of Tenon and `cp` are those of the whole process. A peer's time is load, optimize and
save, and its memory is what that adds to the resident set: Python's start-up and the imports are
left out of both, and shown on their own. Every run is a new process that reads a cached file and
writes a new one. The tools take turns, and each one's best run counts: of six by default, but
onnxslim and onnxscript run once.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import corpus

TITLES = {
    "tenon": "Tenon",
    "verify-end": "Tenon, `--verify end`",
    "cp": "`cp`",
    "onnxruntime": "ONNX Runtime",
    "onnxslim": "onnxslim",
    "onnxscript": "onnxscript",
}
SLOW_PEERS = ("onnxslim", "onnxscript")
PEERS = ("onnxruntime", *SLOW_PEERS)
# Below this, starting any process is most of the time.
SHORT_SECONDS = 0.05
MIB = 1 << 20


@dataclass
class Cost:
    seconds: float
    peak_bytes: float
    # What Python and the imports took besides.
    start_seconds: float = 0
    start_bytes: float = 0


# By model, then by tool. A peer that failed on a model is missing.
Results = dict[str, dict[str, Cost]]


def run_process(*command: str | Path) -> tuple[Cost, str]:
    """What the whole process took, and what it printed."""
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command, stderr=errors.read())
        return Cost(seconds, usage.ru_maxrss * 1024), out.read()


def run_tool(tool: str, model: Path, arguments: argparse.Namespace) -> Cost:
    with TemporaryDirectory() as folder:
        result = Path(folder, model.name)
        if tool == "cp":
            return run_process("cp", model, result)[0]
        if tool in PEERS:
            script = Path(__file__).with_name("run_peer.py")
            whole, printed = run_process(arguments.peer_python, script, tool, model, result)
            own = json.loads(printed.splitlines()[-1])
            added_bytes = own["peak_bytes"] - own["start_bytes"]
            start_seconds = whole.seconds - own["seconds"]
            return Cost(own["seconds"], added_bytes, start_seconds, own["start_bytes"])
        flags = ["--verify", "end"] if tool == "verify-end" else []
        flags += ["--threads", str(arguments.threads)] if arguments.threads else []
        return run_process(arguments.tenon, "opt", model, "-o", result, *flags)[0]


def measure(model: Path, tools: list[str], arguments: argparse.Namespace) -> dict[str, Cost]:
    run_tool("cp", model, arguments)  # so that the file is cached
    best: dict[str, Cost] = {}
    for turn in range(arguments.runs):
        # A run is faster in the memory that a like one just freed, so Tenon's two swap places.
        swaps = turn % 2 == 1 and "verify-end" in tools
        for tool in [tools[1], tools[0], *tools[2:]] if swaps else tools:
            if tool in SLOW_PEERS and turn >= arguments.slow_runs:
                continue
            try:
                cost = run_tool(tool, model, arguments)
            except subprocess.CalledProcessError as failure:
                message = f"{tool} failed on {model.name}:\n{failure.stderr[-500:]}"
                if tool not in PEERS:
                    sys.exit(message)
                print(message, file=sys.stderr)
                continue
            best[tool] = min(best.get(tool, cost), cost, key=lambda run: run.seconds)
    return best


def print_table(
    unit: str, results: Results, tools: list[str], cell: Callable[[Cost], float], ratio: str
) -> None:
    has_ratio = "onnxruntime" in tools
    corpus.print_header(unit, *(TITLES[tool] for tool in tools), *([ratio] if has_ratio else []))
    for model, costs in results.items():
        cells = [f"{cell(costs[tool]):,.0f}" if tool in costs else "failed" for tool in tools]
        if has_ratio:
            runtime = costs.get("onnxruntime")
            cells.append(f"{cell(runtime) / cell(costs['tenon']):.1f}" if runtime else "")
        corpus.print_row(f"`{model}`", *cells)
    print()


def print_sums(results: Results, tools: list[str]) -> None:
    """Each ratio is over the models that the tool did not fail on."""
    corpus.print_header("Summed", "Models", "Seconds", "Tool / Tenon", "Tenon / tool")
    for tool in tools:
        done = [costs for costs in results.values() if tool in costs]
        theirs, ours = (sum(costs[name].seconds for costs in done) for name in (tool, "tenon"))
        ratios = [f"{theirs / ours:.2f}", f"{ours / theirs:.2f}"] if done else ["", ""]
        corpus.print_row(TITLES[tool], len(done), f"{theirs:.2f}", *ratios)
    print()


def print_peers(results: Results, peers: list[str]) -> None:
    def models(peer: str, holds: Callable[[Cost, Cost], bool]) -> str:
        found = [m for m, c in results.items() if peer in c and holds(c["tenon"], c[peer])]
        return ", ".join(f"`{model}`" for model in found) or "none"

    def least(peer: str, part: Callable[[Cost], float]) -> str:
        parts = [part(costs[peer]) for costs in results.values() if peer in costs]
        return f"{min(parts):,.0f}" if parts else ""

    rows: dict[str, Callable[[str], str]] = {
        "Python and imports, left out above: ms": lambda p: least(
            p, lambda cost: cost.start_seconds * 1000
        ),
        "Python and imports, left out above: MiB": lambda p: least(
            p, lambda cost: cost.start_bytes / MIB
        ),
        "Tenon is slower on": lambda p: models(p, lambda a, b: a.seconds > b.seconds),
        f"Of those, the peer takes over {SHORT_SECONDS * 1000:.0f} ms on": lambda p: models(
            p, lambda a, b: a.seconds > b.seconds > SHORT_SECONDS
        ),
        "Tenon's process is larger than what the peer adds on": lambda p: models(
            p, lambda a, b: a.peak_bytes >= b.peak_bytes
        ),
        "Tenon's process is larger than the peer's on": lambda p: models(
            p, lambda a, b: a.peak_bytes >= b.peak_bytes + b.start_bytes
        ),
    }
    corpus.print_header("", *(TITLES[peer] for peer in peers))
    for title, cell in rows.items():
        corpus.print_row(title, *map(cell, peers))
    print()


def plot(results: Results, tools: list[str], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    models = sorted(results, key=lambda model: results[model]["tenon"].seconds)
    figure = Figure(figsize=(10, 1.5 + 0.25 * len(models)), layout="constrained")
    times, peaks = figure.subplots(1, 2, sharey=True)
    for tool, marker in zip(tools, "o|s^Dv", strict=False):
        rows = [row for row, model in enumerate(models) if tool in results[model]]
        costs = [results[models[row]][tool] for row in rows]
        label = TITLES[tool].replace("`", "")
        (dots,) = times.plot([cost.seconds for cost in costs], rows, marker, label=label)
        if tool != "cp":
            peaks.plot([c.peak_bytes / MIB for c in costs], rows, marker, color=dots.get_color())
    times.set_yticks(range(len(models)), models)
    for axes, label in ((times, "Seconds"), (peaks, "Peak memory, MiB")):
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(tools), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def parse_arguments() -> argparse.Namespace:
    def tool_list(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(TITLES):
            raise argparse.ArgumentTypeError(f"unknown tool: {', '.join(sorted(unknown))}")
        return [tool for tool in TITLES if tool in ("tenon", *text.split(","))]

    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = corpus.argument_parser(__doc__)
    add = parser.add_argument
    add("--tools", type=tool_list, default=list(TITLES), help=f"some of {','.join(TITLES)}")
    add("--runs", type=positive, default=6, help="of each tool on each model (default: 6)")
    add("--slow-runs", type=positive, default=1, help="of onnxslim and onnxscript (default: 1)")
    add("--threads", type=int, default=0, help="for Tenon (default: one for each core)")
    add("--peer-python", default=sys.executable, help="an interpreter that has the peers")
    add("--plot", type=Path, metavar="FILE", help="draw the results as .svg or .png")
    arguments = parser.parse_args()
    if arguments.plot and arguments.plot.suffix not in (".svg", ".png"):
        parser.error("--plot takes a .svg or .png file")
    # Only looked for: a child's peak memory is never reported as less than this process's.
    if arguments.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    tools = arguments.tools
    results: Results = {}
    for model, _ in corpus.models(arguments):
        print(model.stem, file=sys.stderr)
        results[model.stem] = measure(model, tools, arguments)
    peers = [tool for tool in tools if tool in PEERS]
    ratio = "Runtime / Tenon"
    print_table("Milliseconds", results, tools, lambda cost: cost.seconds * 1000, ratio)
    print_table("Peak MiB", results, ["tenon", *peers], lambda cost: cost.peak_bytes / MIB, ratio)
    print_sums(results, tools)
    if peers:
        print_peers(results, peers)
    starts = [run_process(arguments.tenon, "--version")[0] for _ in range(arguments.runs)]
    start = min(starts, key=lambda cost: cost.seconds)
    print(
        f"Tenon's figures include its own start: `tenon --version` takes "
        f"{start.seconds * 1000:.0f} ms and at most {start.peak_bytes / MIB:.0f} MiB."
    )
    if arguments.plot:
        plot(results, [tool for tool in tools if tool != "verify-end"], arguments.plot)


if __name__ == "__main__":
    main()
