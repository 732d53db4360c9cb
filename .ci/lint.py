"""Runs clang-format, clang-tidy, ruff and mypy on the given files, or on the whole project."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LINT_BUILD = ROOT / "build" / "lint"
FOLDERS = (".ci", "bench", "examples", "include", "lib", "passes", "python", "tests", "tools")
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tenon" / "tidy-passed"


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def project_headers(source: Path) -> list[Path]:
    """The source and every header of ours that it includes, however indirectly."""
    found = [source]
    for file in found:
        for line in file.read_text().splitlines():
            if line.startswith('#include "'):
                name = line.split('"')[1]
                places = (folder / name for folder in (file.parent, ROOT / "include", ROOT))
                found.extend(p for p in places if p.is_file() and p not in found)
    return found


def fingerprint(source: Path, command: str) -> str:
    """Covers all that clang-tidy's verdict depends on, so that a file passes only once."""
    digest = hashlib.sha256(command.replace(sys.prefix, "").replace(str(ROOT), "").encode())
    packages = Path(sys.prefix, "conda-meta").glob("*.json")
    digest.update(" ".join(sorted(p.name for p in packages)).encode())
    settings = [f / ".clang-tidy" for f in source.parents if f.is_relative_to(ROOT)]
    for file in [*filter(Path.is_file, settings), *project_headers(source)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def clang_flags(compiler: str) -> list[str]:
    """Points clang at the compiler's own libraries, and parses the common headers only once."""
    flags = [
        f"--target={output_of(compiler, '-dumpmachine').strip()}",
        f"--sysroot={output_of(compiler, '-print-sysroot').strip()}",
        *("-std=c++20", "-O2", "-fPIC", "-Wno-unknown-warning-option"),
    ]
    headers, parsed = LINT_BUILD / "common_headers.h", LINT_BUILD / "common_headers.pch"
    if not parsed.exists() or parsed.stat().st_mtime < headers.stat().st_mtime:
        output_of(
            *("clang", "--driver-mode=g++", "--no-default-config", *flags, "-DNDEBUG"),
            *("-isystem", Path(sys.prefix, "include"), "-fpch-instantiate-templates"),
            *("-fvisibility-inlines-hidden", "-c", "-x", "c++-header", headers, "-o", parsed),
        )
    return [*flags, "-include-pch", str(parsed)]


def tidy(sources: list[Path], jobs: int) -> bool:
    output_of("cmake", "--build", LINT_BUILD, "--target", "build.ninja")  # picks up new files
    entries = json.loads((LINT_BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    extra = [f"--extra-arg={flag}" for flag in clang_flags(shlex.split(entries[0]["command"])[0])]
    PASSED.mkdir(parents=True, exist_ok=True)

    def check(source: Path) -> bool:
        if source not in commands and source.is_relative_to(ROOT / "bench" / "mlir"):
            print(f"{source}: clang-tidy skips this file, as TENON_MLIR_PREFIX names no MLIR")
            return True
        if source not in commands:
            print(f"{source}: no target builds this file")
            return False
        stamp = PASSED / fingerprint(source, commands[source])
        if stamp.exists():
            return True
        run = subprocess.run(
            ["clang-tidy", "--quiet", "-p", str(LINT_BUILD), *extra, str(source)],
            check=False,
            capture_output=True,
            text=True,
        )
        if run.returncode == 0:
            stamp.touch()
        else:
            print(run.stdout or run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(check, sources)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT / f for f in FOLDERS])
    parser.add_argument("--format", action="store_true", help="rewrite the files instead")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    files = sorted(
        file.resolve()
        for path in arguments.paths
        for file in (path.rglob("*") if path.is_dir() else [path])
    )
    cpp = [f for f in files if f.suffix in (".cc", ".h")]
    python = [f for f in files if f.suffix == ".py"]
    typed = [f for f in python if not f.is_relative_to(ROOT / "tests")]

    results: dict[str, bool] = {}
    if cpp:
        mode = ["-i"] if arguments.format else ["--dry-run", "--Werror"]
        results["clang-format"] = succeeds("clang-format", *mode, *cpp)
    if python:
        mode = [] if arguments.format else ["--check"]
        results["ruff format"] = succeeds("ruff", "format", "--quiet", *mode, *python)
        mode = ["--fix"] if arguments.format else []
        results["ruff"] = succeeds("ruff", "check", "--quiet", *mode, *python)
    if typed and not arguments.format:
        results["mypy"] = succeeds("mypy", *typed)
    if cpp and not arguments.format:
        results["clang-tidy"] = tidy([f for f in cpp if f.suffix == ".cc"], arguments.jobs)
    failed = [tool for tool, passed in results.items() if not passed]
    print("lint:", f"{', '.join(failed)} failed" if failed else "clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
