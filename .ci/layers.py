"""Refuses an include that runs upward, or that reaches a header which users do not have."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# From the bottom up. A file includes only from its own layer and those before it. "folder/**" takes
# in the subfolders, and the public headers are named as they are included.
LAYERS = [
    ("tenon/support", "lib/core/support"),
    ("tenon/ir", "lib/core/ir"),
    ("tenon/text", "lib/core/text"),
    ("tenon/shape", "tenon/verify", "tenon/analysis", "lib/core/analysis"),
    ("tenon/pass", "lib/core/pass"),
    ("tenon/rewrite", "tenon/eval", "lib/core/rewrite"),
    ("tenon/core.h",),
    ("tenon/testing", "lib/testing"),
    ("tenon/passes", "passes/generic"),
    ("tenon/onnx", "lib/onnx/shapes", "lib/onnx/kernels"),
    # The reader looks schemas up, and a schema's function body goes through the reader.
    ("lib/onnx/io", "lib/onnx/schemas", "lib/older_packages"),
    ("lib/onnx", "lib/onnx/declarations", "lib/onnx/testing"),
    ("passes/onnx/runtime_operators",),
    ("passes/onnx/rules",),
    ("passes/onnx/fusions", "passes/onnx/bounds"),
    ("passes/onnx/attention",),
    ("passes/onnx/opsets",),
    ("passes/onnx/batch", "passes/onnx/half"),
    ("passes/onnx",),
    ("lib/unzip",),
    ("tenon/torch", "lib/torch/**"),
    ("passes/torch/**",),
    ("tenon/debug", "lib/debug/**"),
    ("tenon/driver", "tenon/tenon.h", "lib/driver/**"),
    ("tools/**",),
    ("python/**",),
    ("examples/**",),
]
# The first of these layers does not link the second, though it comes later.
APART = [("lib/debug/**", "lib/torch/**"), ("lib/debug/**", "passes/torch/**")]
# For each top folder, those whose headers it may include.
VISIBLE = {
    "tenon": {"tenon"},
    "lib": {"tenon", "lib", "passes"},
    "passes": {"tenon", "passes"},
    "tools": {"tenon", "tools"},
    "python": {"tenon", "python"},
    "examples": {"tenon", "examples"},
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(name: PurePosixPath) -> int | None:
    spellings = {str(name), str(name.parent), *(f"{folder}/**" for folder in name.parents)}
    return next((i for i, places in enumerate(LAYERS) if spellings.intersection(places)), None)


def name_of(file: Path, root: Path) -> PurePosixPath:
    return PurePosixPath(Path(os.path.relpath(file, root)).as_posix().removeprefix("include/"))


def objection(name: PurePosixPath, included: PurePosixPath) -> str | None:
    own, other = layer_of(name), layer_of(included)
    if included.parts[0] not in VISIBLE[name.parts[0]]:
        return "which is private"
    if own is None or other is None:
        return None  # The file that has no layer is reported.
    if other > own:
        return "which is in a layer above it"
    if any(upper in LAYERS[own] and lower in LAYERS[other] for upper, lower in APART):
        return "which is in a library that it does not link"
    return None


def faults(files: list[Path], root: Path) -> Iterator[str]:
    """One line for each. Tests and benchmarks may include anything."""
    for file in files:
        name, path = name_of(file, root), file.relative_to(root)
        if name.parts[0] not in VISIBLE:
            continue
        if layer_of(name) is None:
            yield f"{path}: its folder has no layer in .ci/layers.py"
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            places = (folder / match[1] for folder in (file.parent, root / "include", root))
            header = next((place for place in places if place.is_file()), None)
            if header and (reason := objection(name, name_of(header, root))):
                yield f"{path}:{number}: includes {match[1]}, {reason}"
