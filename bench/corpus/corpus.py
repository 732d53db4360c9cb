"""What the scripts that measure Tenon on the corpus share."""

import argparse
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="a folder of models, as make_corpus.py fills")
    parser.add_argument("names", nargs="*", help="only the models whose names start like this")
    parser.add_argument("--tenon", type=Path, default=ROOT / "build/release/bin/tenon")
    return parser


def chosen_architectures(description: str | None, known: Collection[str]) -> list[str]:
    """Those that the command line names, or else all."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(known)}")
    names = parser.parse_args().names or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"no such architecture: {', '.join(unknown)}")
    return names


def models(arguments: argparse.Namespace) -> Iterator[tuple[Path, Path]]:
    """Each chosen model, and a scratch file that lasts until the next."""
    prefixes = tuple(arguments.names) or ("",)
    found = [p for p in sorted(arguments.corpus.glob("*.onnx")) if p.name.startswith(prefixes)]
    if not found:
        raise SystemExit(f"no such model in {arguments.corpus}")
    for model in found:
        with TemporaryDirectory() as folder:
            yield model, Path(folder, model.name)


def optimize(tenon: Path, source: Path, result: Path, *flags: str) -> None:
    run = subprocess.run(
        [tenon, "opt", source, "-o", result, *flags], capture_output=True, text=True, check=False
    )
    if run.returncode:
        raise SystemExit(f"tenon failed on {source.name}:\n{run.stderr}")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")
