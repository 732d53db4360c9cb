"""Builds the fuzz targets, runs them, and prints a table of what they did.

    ./dev exec python tests/fuzz/fuzz.py [--seconds N] [TARGET...]

A model that its reader accepts goes through the verifier, the default pipeline, .tir and export,
under AddressSanitizer and UndefinedBehaviorSanitizer. A finding is a crash, a leak, a sanitizer's
report, 20 seconds on one input, an allocation of 512 MB, a pass that fails, or output that does not
load and verify.

The corpus grows in build/fuzz/corpus from run to run. A finding ends its target's run and is saved
in build/fuzz/findings; once it is mended, it belongs in tests/fuzz/findings, which `./dev test`
replays.

The sanitizers do not see inside Abseil, protobuf, ONNX or a module's arena. The targets read from
memory, so external data is covered by tests alone.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import LARGEST, ROOT, TARGETS, Seeds

WORK = ROOT / "build/fuzz"
LIMITS = (f"-max_len={LARGEST}", "-timeout=20", "-malloc_limit_mb=512", "-rss_limit_mb=3072")

# The installed libraries are not instrumented, and do not keep a container's annotations.
ENVIRONMENT = {
    "ASAN_OPTIONS": "detect_container_overflow=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    **os.environ,
}


def prepare(target: str, seeds: Seeds) -> None:
    corpus = WORK / "corpus" / target
    (WORK / "findings" / target).mkdir(parents=True, exist_ok=True)
    (WORK / f"{target}.dict").write_text(seeds.dictionary(target))
    if not corpus.exists():
        inputs = seeds.of(target)
        corpus.mkdir(parents=True)
        for index, seed in enumerate(inputs):
            (corpus / f"seed-{index}").write_bytes(seed)


def fuzz(target: str, build: Path, seconds: int) -> tuple[bool, str]:
    """Whether there was no finding, and a row of the table."""
    command = [
        *(str(build / "bin/fuzzer"), f"--target={target}", str(WORK / "corpus" / target), *LIMITS),
        *(f"-dict={WORK / target}.dict", f"-artifact_prefix={WORK / 'findings' / target}/"),
        *(f"-max_total_time={seconds}", "-print_final_stats=1", "-mutate_depth=3"),
        # Leaks are still reported at the end. A search after each input would be slow.
        "-detect_leaks=0",
    ]
    log = WORK / f"{target}.log"
    start = time.monotonic()
    with log.open("w") as output:
        _, status, usage = os.wait4(
            subprocess.Popen(command, stderr=output, env=ENVIRONMENT).pid, 0
        )
    text = log.read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["0"]
    edges = re.findall(r" cov: (\d+)", text) or ["0"]
    cells = (
        *(target, f"{time.monotonic() - start:.0f}", f"{usage.ru_utime + usage.ru_stime:.0f}"),
        *(f"{int(runs[-1]):,}", f"{int(edges[-1]):,}", "none" if status == 0 else f"see {log}"),
    )
    return status == 0, f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=900, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets side by side")
    parser.add_argument("--build", type=Path, help="use this build of the preset fuzz as it is")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    build = arguments.build or WORK
    if not arguments.build:
        environment = {**os.environ, "TENON_PRESET": "fuzz"}
        subprocess.run([ROOT / "dev", "build", "fuzzer", "tenon"], env=environment, check=True)
    seeds = Seeds(build / "bin/tenon")
    for target in arguments.targets:
        prepare(target, seeds)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda t: fuzz(t, build, arguments.seconds), arguments.targets))
    print("| Target | Seconds | CPU seconds | Executions | Edges | Finding |")
    print("|---|--:|--:|--:|--:|---|")
    print("\n".join(row for _, row in results))
    return 0 if all(clean for clean, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
