"""Installs the extension module with every library that it needs beyond the C library's.

It will share a process with onnx, onnxruntime and torch, which bring their own ONNX and protobuf.
Two ONNX libraries on one protobuf abort, and two protobufs mix through their symbols' names. So
ours get file names and symbol names that no other copy has. auditwheel renames only files, and
leaves out the C++ runtime, which a conda compiler has in a newer version than most systems.

The build tree's package is made this way too, so a later run copies only what has changed.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

C_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|libutil)\.so|ld-|ld64")
# A process can have only one of each, so these are a fallback that _loader.py turns to.
CXX_RUNTIME = re.compile(r"(libstdc\+\+|libgcc_s)\.so")
# A plugin links these, and must get the same copies. Their names hold their versions.
SHARED_WITH_PLUGINS = re.compile(r"lib(tenon|absl)_")
PRIVATE_SYMBOL = re.compile(r"6google8protobuf|4onnx|onnx_2[fd]|google_2fprotobuf|utf8_range|N3CLI")
# Tenon's own, some of which have ONNX's types in their names.
PUBLIC_SYMBOL = re.compile(r"5tenon")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_libraries(binary: Path) -> dict[str, Path]:
    """By the name that each is asked for, however indirectly."""
    listing = output_of("ldd", binary)
    if missing := re.findall(r"(\S+) => not found", listing):
        sys.exit(f"{binary} needs {', '.join(missing)}, which the loader does not find")
    found = re.findall(r"(\S+) => (/.*) \(0x", listing)
    return {name: Path(path) for name, path in found if not C_LIBRARY.match(Path(name).name)}


def private_symbols(nm: str, binaries: list[Path]) -> list[str]:
    listing = output_of(nm, "--dynamic", "--defined-only", "--format=posix", *binaries)
    names = {re.split("[ @]", line)[0] for line in listing.splitlines() if not line.endswith(":")}
    return sorted(n for n in names if PRIVATE_SYMBOL.search(n) and not PUBLIC_SYMBOL.search(n))


@cache
def conda_packages(prefix: Path) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]


def licences_of(library: Path) -> Iterator[Path]:
    """The files that conda keeps for it, in the environment or in its cache of packages."""
    prefix, file = library.resolve().parents[1], f"lib/{library.resolve().name}"
    if CXX_RUNTIME.match(library.name):
        yield from prefix.glob("share/licenses/*/RUNTIME.LIBRARY.EXCEPTION")
    for record in conda_packages(prefix):
        if file in record.get("files", ()) and "extracted_package_dir" in record:
            found = Path(record["extracted_package_dir"], "info/licenses").rglob("*")
            yield from filter(Path.is_file, found)


def copy_licences(library: Path, package: Path) -> None:
    # Abseil's many libraries have one licence.
    folder = package / "_libs/licenses" / re.split(r"[_.]", library.name)[0]
    for licence in () if folder.exists() else licences_of(library):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(licence, folder / licence.name)


def stamp_of(source: Path) -> int:
    """The time that a copy gets. It is made anew if its source or this script has changed."""
    return max(source.stat().st_mtime_ns, Path(__file__).stat().st_mtime_ns)


def is_copy_of(target: Path, source: Path) -> bool:
    return target.exists() and target.stat().st_mtime_ns == stamp_of(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path)
    parser.add_argument("package", type=Path, help="the folder to install it in")
    parser.add_argument("--on-demand", type=Path, nargs="*", default=[], help="what it loads later")
    for tool in ("patchelf", "nm", "strip"):
        parser.add_argument(f"--{tool}", default=tool)
    arguments = parser.parse_args()

    libraries = needed_libraries(arguments.extension)
    for library in arguments.on_demand:
        libraries |= needed_libraries(library)
    private_names = {
        name: name.replace(".so", "-tenon.so", 1)
        for name in libraries
        if not CXX_RUNTIME.match(name) and not SHARED_WITH_PLUGINS.match(name)
    }
    # These keep their names, which they are loaded by.
    libraries |= {library.name: library for library in arguments.on_demand}
    sources = {Path(arguments.extension.name): arguments.extension}
    for name, source in libraries.items():
        folder = "_libs/fallback" if CXX_RUNTIME.match(name) else "_libs"
        sources[Path(folder, private_names.get(name, name))] = source
    changed = {
        path: source
        for path, source in sources.items()
        if not is_copy_of(arguments.package / path, source)
    }

    def patch(binary: Path, *flags: str | Path) -> None:
        output_of(arguments.patchelf, *flags, binary)

    def has_private_symbols(path: Path) -> bool:
        return not path.name.startswith("libabsl_") and not CXX_RUNTIME.match(path.name)

    arguments.package.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=arguments.package) as scratch:
        table = Path(scratch, "symbols")
        binaries = [source for path, source in sources.items() if has_private_symbols(path)]
        symbols = private_symbols(arguments.nm, binaries)
        table.write_text("".join(f"{symbol} {symbol}.tenon\n" for symbol in symbols))
        renames = [word for pair in private_names.items() for word in ("--replace-needed", *pair)]
        for path, source in changed.items():
            binary = Path(scratch, path.name)
            shutil.copyfile(source, binary)
            output_of(arguments.strip, "--strip-unneeded", binary)
            if path.name in private_names.values():
                patch(binary, "--set-soname", path.name)
            is_library = source != arguments.extension
            if not CXX_RUNTIME.match(path.name):
                # Removing it first wipes the build machine's paths out of the file.
                patch(binary, "--remove-rpath")
                rpath = "$ORIGIN" if is_library else "$ORIGIN/_libs"
                patch(binary, "--force-rpath", "--set-rpath", rpath)
            if has_private_symbols(path):
                patch(binary, *renames)
                patch(binary, "--rename-dynamic-symbols", table)
            if is_library:
                copy_licences(source, arguments.package)
            os.utime(binary, ns=(stamp_of(source),) * 2)
            target = arguments.package / path
            target.parent.mkdir(parents=True, exist_ok=True)
            binary.replace(target)


if __name__ == "__main__":
    main()
