#!/usr/bin/env python3
"""Fix each model at a batch of 1, optimize it, give it `--batch N`, and run it on four samples.

A model with a dynamic batch is compared with itself on all four, and one with a fixed batch on one
old batch after another. Each sample's mask is padded by another length. Exits with 1 if any is
wrong.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import judge
from corpus import argument_parser, models, print_header, print_row

SAMPLES = 4


def four_samples(feed: judge.Feed) -> judge.Feed:
    random = np.random.default_rng(0)
    batch = {}
    for name, array in feed.items():
        rows = np.repeat(array[:1], SAMPLES, axis=0)
        if "mask" in name:
            rows = np.ones_like(rows)
            for sample in range(SAMPLES):
                rows[sample, : min(sample, rows.shape[1] - 1)] = 0
        elif array.dtype.kind == "f":
            rows = rows + random.normal(size=rows.shape).astype(array.dtype)
        else:
            rows = random.choice(array.ravel(), size=rows.shape)
        batch[name] = rows
    return batch


def expected(model: Path, feed: judge.Feed, old_batch: int) -> judge.Outputs:
    run = judge.session(model).run
    step = old_batch or SAMPLES
    parts = [
        run(None, {name: array[start : start + step] for name, array in feed.items()})
        for start in range(0, SAMPLES, step)
    ]
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def change_batch(tenon: Path, model: Path, result: Path) -> str:
    inputs = onnx.load(model, load_external_data=False).graph.input
    sizes = [value.type.tensor_type.shape.dim[0] for value in inputs]
    old_batch = sizes[0].dim_value
    source = model
    names = sorted({size.dim_param for size in sizes})
    fix = ["--batch=1"] if old_batch else [f"--dim={name}=1" for name in names]
    for flags in (fix, ["--batch=N"]):
        command: list[str | Path] = [tenon, "opt", source, "-o", result, *flags]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            word = "refused" if run.returncode in (1, 2) else "wrong"
            return f"{word}: {' '.join(run.stderr.split())[:300]}"
        source = result
    feeds = [four_samples(feed) for feed in judge.stored_feeds(model)]
    runner = judge.Runner(result)
    problems = (
        judge.failure(
            lambda f=feed: judge.first_difference(expected(model, f, old_batch), runner(f))
        )
        for feed in feeds
    )
    problem = next(filter(None, problems), None)
    return f"wrong: {problem}" if problem else "ok"


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    print_header("Model", "Operators", "Verdict")
    wrong = 0
    for model, result in models(arguments):
        verdict = change_batch(arguments.tenon, model, result)
        print_row(model.stem, judge.count_operators(result) if verdict == "ok" else "", verdict)
        wrong += verdict.startswith("wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
