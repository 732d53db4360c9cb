"""Runs the pass tests on a build whose ONNX is too old for some of them, and names those.

older_onnx_pass_tests.py TENON FOLDER
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

NEEDS_OPSET = {
    # It expands HardSigmoid, which ONNX has defined as a function only since that opset.
    "=== all that stays illegal is listed": 18,
    # An older ONNX's inference was not compared with the runtime, so it refuses nothing.
    "=== ONNX's inference refuses only where it was compared": 27,
}


def without_newer_cases(file: Path) -> str:
    """The file's text, with blank lines for each case at an opset that ONNX does not have."""
    parts = re.split(r"(?m)^(?====)", file.read_text())
    for index, part in enumerate(parts):
        opset = max(map(int, re.findall(r'"" = (\d+)', part)), default=0)
        opset = max(opset, NEEDS_OPSET.get(part.partition("\n")[0], 0))
        if opset > onnx.defs.onnx_opset_version():
            print(f"SKIPPED, as it needs opset {opset}: {file.name} {part.splitlines()[0]}")
            parts[index] = "\n" * part.count("\n")
    return "".join(parts)


def main(tenon: str, folder: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(folder.rglob("*.tir")):
            text = without_newer_cases(file)
            if re.search(r"(?m)^===", text):
                copy = scratch / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(text)
        sys.stdout.flush()
        return subprocess.run([tenon, "test", scratch]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
