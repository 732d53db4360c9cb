#!/usr/bin/env python3
"""Time each model under ONNX Runtime before and after Tenon, with its optimizer off and on.

Two sessions of the original and two of the result take turns on one thread. The change is the
median ratio of their CPU times within a turn. The noise is how far two sessions of the same file
are apart, plus twice the standard error of that median. Exits 1 if a model is slower by more than
3% plus noise.
"""

import math
import random
import statistics
import sys
import time
from pathlib import Path

import corpus
import judge

ALLOWED_SLOWDOWN = 0.03
MIN_TURNS = 9


def measure(
    original: Path, optimized: Path, runtime_optimizes: bool, seconds: float
) -> tuple[float, float, float]:
    """The original's seconds, the result's relative change, and the noise of that."""
    feed = judge.stored_feeds(original)[-1]
    paths = (original, original, optimized, optimized)
    sessions = [judge.session(path, optimize=runtime_optimizes) for path in paths]

    def timed(index: int, repeats: int) -> float:
        start = time.process_time()
        for _ in range(repeats):
            sessions[index].run(None, feed)
        return (time.process_time() - start) / repeats

    warm = min(timed(index, 2) for index in range(len(sessions)))
    repeats = math.ceil(0.01 / warm)
    shuffler = random.Random(0)
    turns: list[dict[int, float]] = []
    deadline = time.perf_counter() + seconds
    while len(turns) < MIN_TURNS or time.perf_counter() < deadline:
        turns.append({i: timed(i, repeats) for i in shuffler.sample(range(4), 4)})

    changes = [(t[2] + t[3]) / (t[0] + t[1]) - 1 for t in turns]
    twins = max(abs(statistics.median(t[i] / t[i + 1] for t in turns) - 1) for i in (0, 2))
    low, _, high = statistics.quantiles(changes)
    standard_error = 0.93 * (high - low) / math.sqrt(len(turns))  # of a median, if normal
    base = statistics.median(t[0] for t in turns)
    return base, statistics.median(changes), twins + 2 * standard_error


def main() -> int:
    parser = corpus.argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each model and setting")
    arguments = parser.parse_args()
    slower = []
    columns = [f"{what}, {level}" for level in ("off", "on") for what in ("ms", "Change", "Noise")]
    corpus.print_header("Model", *columns)
    for model, scratch in corpus.models(arguments):
        corpus.optimize(arguments.tenon, model, scratch)
        cells = []
        for runtime_optimizes in (False, True):
            base, change, noise = measure(model, scratch, runtime_optimizes, arguments.seconds)
            cells += [f"{base * 1e3:.2f}", f"{change:+.1%}", f"{noise:.1%}"]
            if change > ALLOWED_SLOWDOWN + noise:
                slower.append(f"{model.stem} (optimizer {'on' if runtime_optimizes else 'off'})")
        corpus.print_row(model.stem, *cells)
    if slower:
        print("slower:", ", ".join(slower), file=sys.stderr)
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
