"""Compares the working tree with a commit by the instructions that `tenon opt` runs.

    ./dev exec python bench/compare_commit.py main [MODEL...] [--passes PIPELINE]...

Valgrind counts them, so the figures are the same on a busy machine. They leave out the kernel's
work and waiting for memory. The commit is built once, in build/commits/. The exit status is 1 if a
count has risen by more than the tolerance.

On a quiet machine, --clock RUNS gives the whole command's time and peak memory instead: the best of
that many runs, in turns.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOPOLOGIES = ("chain", "fan-out", "dag", "nested")
PROBE = "tenon_scaling_probe"

Word = str | Path


def run(*command: Word, env: dict[str, str] | None = None) -> str:
    """What it prints. Its errors go to the terminal."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=env, check=False)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return result.stdout


def build(tree: Path, *targets: str) -> Path:
    """Returns the folder of the build."""
    env = {**os.environ, "TENON_PRESET": "release"}
    # Given another list of packages, ./dev would replace the environment.
    if (tree / "environment.yml").read_bytes() == (ROOT / "environment.yml").read_bytes():
        env.setdefault("TENON_ENV", str(ROOT / ".env"))
    elif env.get("TENON_ENV") != "system":
        env["TENON_ENV"] = str(tree / ".env")
    run(tree / "dev", "build", *targets, env=env)
    return tree / "build/release"


def check_out(revision: str) -> Path:
    commit = run("git", "-C", ROOT, "rev-parse", "--verify", f"{revision}^{{commit}}").strip()
    tree = ROOT / "build/commits" / commit[:12]
    if not (tree / "dev").exists():
        shutil.rmtree(tree, ignore_errors=True)
        run("git", "clone", "--quiet", "--shared", "--no-checkout", ROOT, tree)
        run("git", "-C", tree, "checkout", "--quiet", "--detach", commit)
    return tree


def remove_outputs(folder: Path) -> None:
    """They would be read by the next run, which replaces them."""
    for output in folder.glob("out.onnx*"):
        output.unlink()


def count_instructions(folder: Path, *command: Word) -> int:
    counts = folder / "cachegrind.out"
    tool = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--log-file={os.devnull}"]
    run(*tool, f"--cachegrind-out-file={counts}", *command)
    remove_outputs(folder)
    return int(counts.read_text().rsplit("summary:", 1)[1])


def time_command(folder: Path, *command: Word) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    remove_outputs(folder)
    return seconds, usage.ru_maxrss * 1024 / 1e6


def compare_times(builds: Sequence[Path], models: Sequence[Path], runs: int, folder: Path) -> None:
    print("| | Seconds before | Now | Times as fast | MB before | Now |\n|---|" + "--:|" * 5)
    for model in models:
        words: list[Word] = ["opt", model, "-o", folder / "out.onnx", "--quiet"]
        turns = [
            [time_command(folder, each / "bin/tenon", *words) for each in builds]
            for _ in range(runs)
        ]
        (before, old_peak), (now, peak) = map(min, zip(*turns, strict=True))
        cells = f"{before:.2f} | {now:.2f} | {before / now:.2f} | {old_peak:.0f} | {peak:.0f}"
        print(f"| `{model.stem}` | {cells} |", flush=True)


def generate_graphs(probe: Path, nodes: int, folder: Path) -> Iterator[Path]:
    for topology in TOPOLOGIES:
        model = folder / f"{topology}.onnx"
        run(probe, "write", topology, str(nodes), model)
        yield model


def cases(
    models: Sequence[Path], pipelines: Sequence[str], folder: Path
) -> Iterator[tuple[str, list[Word]]]:
    """The title and the arguments of each."""
    yield "Starting", ["--version"]
    # How often threads wait for each other would change the count.
    flags: list[Word] = ["-o", folder / "out.onnx", "--quiet", "--threads", "1"]
    for model in models:
        for passes in pipelines:
            yield f"`{model.stem}`, `{passes}`", ["opt", model, "--passes", passes, *flags]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("base", help="a commit, or the folder of a build, which has bin/tenon")
    add("models", nargs="*", type=Path, help="by default, four generated graphs")
    add("--passes", action="append", help="by default 'none', to read and write, and 'default'")
    add("--nodes", type=int, default=10_000, help="of each generated graph (default: 10,000)")
    add("--tolerance", type=float, default=2, metavar="PERCENT", help="(default: 2)")
    add("--build", type=Path, help="a build to take in place of the working tree")
    add("--clock", type=int, metavar="RUNS", help="time the default pipeline")
    arguments = parser.parse_args()
    if not arguments.clock and not shutil.which("valgrind"):
        parser.error("valgrind is not on PATH")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    base = Path(arguments.base)
    if not (base / "bin/tenon").is_file():
        base = build(check_out(arguments.base), "tenon")
    ours = arguments.build or build(ROOT, "tenon", *([] if arguments.models else [PROBE]))
    slower = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graphs = generate_graphs(ours / "bin" / PROBE, arguments.nodes, folder)
        models = arguments.models or list(graphs)
        if arguments.clock:
            compare_times([base, ours], models, arguments.clock, folder)
            return
        print("| Millions of instructions | Before | Now | Change |\n|---|--:|--:|--:|")
        for title, words in cases(models, arguments.passes or ["none", "default"], folder):
            before, now = (
                count_instructions(folder, each / "bin/tenon", *words) for each in (base, ours)
            )
            change = 100 * (now / before - 1)
            cells = f"{title} | {before / 1e6:,.1f} | {now / 1e6:,.1f} | {change:+.1f}%"
            print(f"| {cells} |", flush=True)
            if change > arguments.tolerance:
                slower.append(title)
    if slower:
        sys.exit(f"more than {arguments.tolerance:g}% slower: {'; '.join(slower)}")


if __name__ == "__main__":
    main()
