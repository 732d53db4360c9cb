"""Runs clang-format, clang-tidy, ruff, mypy and the check of layers on some files, or on all."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import layers

ROOT = Path(__file__).resolve().parents[1]
LINT_BUILD = ROOT / "build" / "lint"
FOLDERS = (".ci", "bench", "examples", "include", "lib", "passes", "python", "tests", "tools")
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tenon" / "tidy-passed"


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def keeps_to_layers(files: list[Path]) -> bool:
    faults = list(layers.faults(files, ROOT))
    for fault in faults:
        print(fault)
    return not faults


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
    for file in [ROOT / ".clang-tidy", *project_headers(source)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def clang_flags(compiler: str) -> list[str]:
    """Points clang at the compiler's own libraries, and parses the common headers only once."""
    flags = [
        f"--target={output_of(compiler, '-dumpmachine').strip()}",
        f"--sysroot={output_of(compiler, '-print-sysroot').strip()}",
        *("-std=c++20", "-O2", "-fPIC", "-Wno-unknown-warning-option", "-Qunused-arguments"),
    ]
    headers, parsed = LINT_BUILD / "common_headers.h", LINT_BUILD / "common_headers.pch"
    if not parsed.exists() or parsed.stat().st_mtime < headers.stat().st_mtime:
        output_of(
            *("clang", "--driver-mode=g++", "--no-default-config", *flags, "-DNDEBUG"),
            *("-isystem", Path(sys.prefix, "include"), "-fpch-instantiate-templates"),
            *("-fvisibility-inlines-hidden", "-c", "-x", "c++-header", headers, "-o", parsed),
        )
    return [*flags, "-include-pch", str(parsed)]


def joined(sources: list[Path]) -> str:
    """Not by #include, since some checks look only at the main file."""
    lines: list[str] = []
    for source in sources:
        included = {line for line in lines if line.startswith("#include")}
        lines += [line for line in source.read_text().splitlines() if line not in included]
    return "\n".join(lines)


def batches(commands: dict[Path, str]) -> list[list[Path]]:
    """The sources of one folder that compile alike, the largest batch first."""
    found: dict[tuple[Path, str], list[Path]] = {}
    for source, command in commands.items():
        found.setdefault((source.parent, command.replace(source.name, "")), []).append(source)
    return sorted(found.values(), key=len, reverse=True)


def tidy(sources: list[Path], jobs: int) -> bool:
    output_of("cmake", "--build", LINT_BUILD, "--target", "build.ninja")  # picks up new files
    entries = json.loads((LINT_BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    extra = [f"--extra-arg={flag}" for flag in clang_flags(shlex.split(entries[0]["command"])[0])]
    PASSED.mkdir(parents=True, exist_ok=True)

    unbuilt = [source for source in sources if source not in commands]
    strays = [source for source in unbuilt if not source.is_relative_to(ROOT / "bench" / "mlir")]
    for source in unbuilt:
        skipped = "clang-tidy skips this file, as TENON_MLIR_PREFIX names no MLIR"
        print(f"{source}: {'no target builds this file' if source in strays else skipped}")
    stamps = {s: PASSED / fingerprint(s, commands[s]) for s in sources if s in commands}

    def run(source: Path, database: Path) -> subprocess.CompletedProcess[str]:
        settings = f"--config-file={ROOT / '.clang-tidy'}"
        command = ["clang-tidy", "--quiet", settings, "-p", str(database), *extra, str(source)]
        return subprocess.run(command, check=False, capture_output=True, text=True)

    def passes_as_one(batch: list[Path]) -> bool:
        with TemporaryDirectory() as folder:
            file = Path(folder, "joined.cc")
            file.write_text(joined(batch))
            command = commands[batch[0]].replace(str(batch[0]), str(file))
            command += f" -iquote {shlex.quote(str(batch[0].parent))}"
            entry = {"directory": str(LINT_BUILD), "file": str(file), "command": command}
            Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
            return run(file, Path(folder)).returncode == 0

    def passes_alone(source: Path) -> bool:
        result = run(source, LINT_BUILD)
        if result.returncode:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    # Most of the time goes to the headers, which a batch reads once. One that fails is checked
    # file by file, so that each message names its place.
    def check(batch: list[Path]) -> bool:
        is_clean = len(batch) > 1 and passes_as_one(batch)
        passed = [source for source in batch if is_clean or passes_alone(source)]
        for source in passed:
            stamps[source].touch()
        return passed == batch

    stale = {source: commands[source] for source, stamp in stamps.items() if not stamp.exists()}
    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(check, batches(stale)))) and not strays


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
    sources = [f for f in cpp if f.suffix == ".cc"]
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
        results["layers"] = keeps_to_layers(cpp)
    if sources and not arguments.format:
        results["clang-tidy"] = tidy(sources, arguments.jobs)
    failed = [tool for tool, passed in results.items() if not passed]
    print("lint:", f"{', '.join(failed)} failed" if failed else "clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
