"""Runs `--check`, the faulty passes and `reduce` on the corpus.

debugging.py BUILD_FOLDER CORPUS_FOLDER check|faults|reduce [MODEL_NAME...]
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

FAULTS = (
    "drop-block-result",
    "index-past-end",
    "negative-dimension",
    "extra-unsqueeze",
    "use-before-definition",
    "erf-to-tanh",
)


class Corpus:
    """Each measurement yields whether it went well, and a line about it."""

    def __init__(self, build: Path, scratch: Path) -> None:
        self.build = build
        self.out = scratch / "out.onnx"
        self.small = scratch / "small.onnx"

    def tenon(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        plugin = self.build / "examples" / "faulty_passes.so"
        command = [self.build / "bin" / "tenon", *arguments, "--load-plugin", plugin]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    @staticmethod
    def passes(fault: str) -> list[str]:
        return ["--passes", f"dce,{fault},cse", *["--check"] * (fault == "erf-to-tanh")]

    def is_caught(self, model: Path, fault: str, *flags: str) -> bool:
        run = self.tenon("opt", model, "-o", self.out, *self.passes(fault), *flags)
        has_line = re.search(r"faulty_passes\.cc:\d+", run.stderr) is not None
        return run.returncode == 3 and f"'{fault}'" in run.stderr and has_line

    @staticmethod
    def fitting_faults(model: Path) -> list[str]:
        """An operator's name is field 4 of its node: a quote, its length, and the name."""
        content = model.read_bytes()
        needs = {"extra-unsqueeze": b'"\x06Concat', "erf-to-tanh": b'"\x03Erf'}
        return [fault for fault in FAULTS if needs.get(fault, b"") in content]

    def check(self, model: Path) -> Iterator[tuple[bool, str]]:
        run = self.tenon("opt", model, "-o", self.out, "--check")
        checked = re.search("note: (checked: .*)", run.stderr)
        yield run.returncode == 0 and bool(checked), checked[1] if checked else run.stderr

    def faults(self, model: Path) -> Iterator[tuple[bool, str]]:
        faults = [fault for fault in self.fitting_faults(model) if fault != "erf-to-tanh"]
        missed = [
            f"{fault} with --verify {mode}"
            for fault in faults
            for mode in ("changed", "full")
            if not self.is_caught(model, fault, "--verify", mode)
        ]
        yield not missed, f"{len(faults)} faults fit; missed: {', '.join(missed) or 'none'}"

    def reduce(self, model: Path) -> Iterator[tuple[bool, str]]:
        for fault in self.fitting_faults(model):
            run = self.tenon("reduce", model, "-o", self.small, *self.passes(fault))
            left = re.search(r"has ((\d+) operator.*), down", run.stdout)
            is_good = left is not None and int(left[2]) <= 5 and self.is_caught(self.small, fault)
            yield is_good, f"{fault}: {left[1] if left else run.stderr}"


def main() -> int:
    if len(sys.argv) < 4 or sys.argv[3] not in ("check", "faults", "reduce"):
        sys.exit(__doc__)
    build, corpus, measurement, *names = sys.argv[1:]
    models = [Path(corpus, f"{name}.onnx") for name in names] or sorted(Path(corpus).glob("*.onnx"))
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        measure = getattr(Corpus(Path(build), Path(scratch)), measurement)
        for model in models:
            start = time.monotonic()
            for is_good, line in measure(model):
                seconds, start = time.monotonic() - start, time.monotonic()
                print(f"{'ok' if is_good else 'FAILED':6} {model.stem:22} {seconds:5.1f} s  {line}")
                failures += not is_good
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
