"""Times `tenon opt` beside ONNX Runtime's basic level and `cp`, on each model of the corpus.

    compare_speed.py CORPUS_DIR [--tenon PATH] [--runs N]

Tenon's time is the whole process, with verification on. The runtime's is load, optimize and save,
without Python's start-up. The tools take turns, and each one's best run counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def wall_seconds(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def runtime_seconds(model: Path, out: Path) -> float:
    command: list[str | Path] = [sys.executable, HERE / "run_peer.py", "onnxruntime", model, out]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])


def time_model(tenon: Path, model: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [
            wall_seconds(tenon, "opt", model, "-o", folder / "tenon.onnx"),
            runtime_seconds(model, folder / "runtime.onnx"),
            wall_seconds("cp", model, folder / "copy.onnx"),
        ]


def print_row(name: str, seconds: list[float]) -> None:
    tenon, runtime, copy = seconds
    print(f"{name:24}{tenon:8.3f}{runtime:9.3f}{copy:8.3f}{runtime / tenon:15.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tenon", type=Path, default=HERE.parents[1] / "build/release/bin/tenon")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    models = sorted(arguments.corpus.glob("*.onnx"))
    if not models:
        sys.exit(f"no .onnx file in {arguments.corpus}")
    print(f"{'seconds':24}{'tenon':>8}{'runtime':>9}{'cp':>8}{'runtime/tenon':>15}")
    rows = []
    for model in models:
        runs = [time_model(arguments.tenon, model) for _ in range(arguments.runs)]
        rows.append([min(column) for column in zip(*runs, strict=True)])
        print_row(model.stem, rows[-1])
    print_row("all", [sum(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
