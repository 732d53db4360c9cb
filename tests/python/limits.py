"""Measures what docs/reference/limits.md promises, at full size, and prints a table.

    ./dev exec python tests/python/limits.py [CHECK...]

Needs 10 GiB of temporary space. test_limits.py runs the same checks at small sizes.
"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import safetensors_file
from command import ROOT, TENON, tenon

MIB = 2**20
HEADER = '<ir_version: 8, opset_import: ["" : 17]>\n'
LINEAR = """graph(%self : __torch__.Linear, %x : Float(1, 2)):
  %weight : Tensor = prim::GetAttr[name="weight"](%self)
  %bias : Tensor? = prim::GetAttr[name="bias"](%self)
  %y : Tensor = aten::linear(%x, %weight, %bias)
  return (%y)
"""


def limited(kind: int, size: int) -> Callable[[], None]:
    return lambda: resource.setrlimit(kind, (size, size))


def write_large_model(path: Path, count: int, size: int, dense: bool = False) -> None:
    """A chain of nodes over `count` weights of `size` floats. The file is holes unless `dense`."""
    graph = helper.make_graph([], "large", [helper.make_tensor_value_info("v0", 1, [size])], [])
    graph.output.append(helper.make_tensor_value_info(f"v{count}", 1, [size]))
    with path.with_suffix(".bin").open("wb") as data:
        data.truncate(4 * count * size)
        for i in range(count):
            if dense:
                np.random.default_rng(i).random(size, np.float32).tofile(data)
            tensor = graph.initializer.add(name=f"w{i}", data_type=1, dims=[size], data_location=1)
            tensor.external_data.add(key="location", value=path.with_suffix(".bin").name)
            tensor.external_data.add(key="offset", value=str(4 * i * size))
            tensor.external_data.add(key="length", value=str(4 * size))
            graph.node.append(helper.make_node("PRelu", [f"v{i}", f"w{i}"], [f"v{i + 1}"]))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())


def assert_weights_whole(path: Path, count: int, size: int) -> None:
    """ONNX's own loader finds the weights of a dense `write_large_model`."""
    tensors = {t.name: t for t in onnx.load(path, load_external_data=False).graph.initializer}
    assert len(tensors) == count
    for i in range(count):
        tensor = TensorProto()
        tensor.CopyFrom(tensors[f"w{i}"])
        found = onnx.numpy_helper.to_array(tensor, str(path.parent))
        assert np.array_equal(found, np.random.default_rng(i).random(size, np.float32)), i


def peak_memory(*arguments: str | Path) -> int:
    """A child's peak starts at its parent's, so a small process has to start the command."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    # AddressSanitizer would hold on to freed memory.
    sanitizer = f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=0"
    command = [sys.executable, "-c", script, TENON, *arguments]
    return 1024 * int(
        subprocess.check_output(command, env={**os.environ, "ASAN_OPTIONS": sanitizer})
    )


def large_weights(folder: Path, mib: int = 3072, most: int = 200 * 10**6) -> str:
    count, size = 3, mib * MIB // 12
    write_large_model(folder / "in.onnx", count, size, dense=True)
    (folder / "out").mkdir()
    peak = peak_memory("opt", folder / "in.onnx", "-o", folder / "out/model.onnx")
    assert peak <= most, peak
    assert_weights_whole(folder / "out/model.onnx", count, size)
    return f"{mib:,} MiB of weights optimized into another folder, whole, in {peak / 1e6:.0f} MB"


def small_stack(folder: Path, nodes: int = 1_000_000, stack: int = MIB) -> str:
    """Each graph is optimized from TorchScript, and then read and written in every format."""
    steps = {"chain": "aten::sin(%v{0})", "uses": "aten::mul(%v{0}, %v0)"}
    for name, step in steps.items():
        lines = (f"  %v{i + 1} : Tensor = {step.format(i)}\n" for i in range(nodes))
        text = f"graph(%v0 : Float(2)):\n{''.join(lines)}  return (%v{nodes})\n"
        files = [folder / f"{name}.{end}" for end in ("ir", "tir", "onnxtxt", "onnx", "out.onnx")]
        files[0].write_text(text)
        for source, target in pairwise(files):
            tenon("opt", source, "-o", target, preexec_fn=limited(resource.RLIMIT_STACK, stack))
        assert len(onnx.load(files[-1]).graph.node) == nodes
    return f"A chain of {nodes:,} nodes and a value with as many uses, in {stack // 1024:,} KiB"


def nested_messages(depth: int, fields: list[int], outer: list[int]) -> bytes:
    """Protobuf cannot write this deep a message. `fields` repeat inside the `outer` ones."""
    headers, size = [], 0
    for field in reversed(outer + fields * depth):
        length = onnx.ModelProto(ir_version=size).SerializeToString()[1:]
        headers.append(bytes([field << 3 | 2]) + length)
        size += len(headers[-1])
    return b"\x08\x08" + b"".join(reversed(headers))


def nested_files(depth: int) -> Iterator[tuple[str, str | bytes]]:
    yield "graphs.onnx", nested_messages(depth, [1, 5, 6], [7])
    yield "types.onnx", nested_messages(depth, [4, 1], [7, 11, 2])
    yield "graphs.onnxtxt", HEADER + "g () => () {" + "y = Box <body = g () => () {" * depth
    yield "types.onnxtxt", HEADER + "g (" + "seq(" * depth
    yield "blocks.tir", "graph () {\n" + "Box() () {\n" * depth
    yield "types.tir", "graph (%x: " + "list<" * depth
    yield "attributes.tir", "graph () { Box() {a = " + "list[" * depth
    yield "blocks.ir", "graph():\n" + "  = prim::If()\n    block0():\n" * depth
    yield "types.ir", "graph(%x : " + "(" * depth
    yield "lists.ir", "graph(%x : int" + "[]" * depth + "):\n  return (%x)\n"


def deep_nesting(folder: Path, depth: int = 1_000_000) -> str:
    slowest = 0.0
    for name, content in nested_files(depth):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        start = time.monotonic()
        run = tenon(
            "verify", folder / name, status=1, preexec_fn=limited(resource.RLIMIT_AS, 10**9)
        )
        slowest = max(slowest, time.monotonic() - start)
        assert " 64" in run.stderr, run.stderr
    return f"Nesting {depth:,} deep refused under a 1 GB cap, in at most {slowest:.2f} s"


def kills(folder: Path, times: int = 50, mib: int = 48) -> str:
    count, size = 3, mib * MIB // 12
    first, work = folder / "first", folder / "work"
    first.mkdir()
    write_large_model(first / "m.onnx", count, size, dense=True)
    # The data has the name that Tenon will use and another order, so a mismatched pair would show.
    model = onnx.load(first / "m.onnx")
    (first / "m.bin").unlink()
    onnx.save(model, first / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    model.graph.initializer.reverse()
    (first / "m.onnx").write_bytes(model.SerializeToString())
    command = [TENON, "opt", work / "m.onnx", "-o", work / "m.onnx"]

    def run_for(seconds: float) -> tuple[float, bool]:
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(first, work)
        start = time.monotonic()
        try:
            subprocess.run(command, capture_output=True, check=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return seconds, True
        return time.monotonic() - start, False

    duration, _ = run_for(300)
    assert (work / "m.onnx.data").read_bytes() != (first / "m.onnx.data").read_bytes()
    moments = random.Random(0)
    states: Counter[str] = Counter()
    while states.total() < times:
        seconds, was_killed = run_for(duration * moments.uniform(0.1, 1.1))
        assert_weights_whole(work / "m.onnx", count, size)
        written = (work / "m.onnx").read_bytes()
        if not was_killed:
            duration = (duration + seconds) / 2
        elif written == (first / "m.onnx").read_bytes():
            states["old"] += 1
        else:
            states["interim" if b"interim" in written else "new"] += 1
    left = ", ".join(f"{number} {state}" for state, number in states.most_common())
    return f"{times} kills while writing over the input each left a whole model: {left}"


def damage(data: bytes, rng: random.Random) -> bytes:
    if rng.random() < 0.3:
        return data[: rng.randrange(len(data))]
    damaged = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        damaged[rng.randrange(len(data))] ^= rng.choice(
            [1 << rng.randrange(8), rng.randint(1, 255)]
        )
    return bytes(damaged)


def damaged_files(folder: Path, copies: int = 400) -> str:
    """`copies` is for each of the five formats."""
    encoder = ROOT / "examples/models/encoder.onnxtxt"
    for suffix in ("onnx", "tir"):
        tenon("opt", encoder, "-o", folder / f"encoder.{suffix}", "--passes", "none")
    (folder / "linear.ir").write_text(LINEAR)
    weights = {"weight": np.ones((3, 2), np.float32)}
    samples = {
        "onnx": [folder / "encoder.onnx", *sorted(ROOT.glob("tests/cases/onnx/*.onnx"))],
        "onnxtxt": [encoder, *sorted(ROOT.glob("tests/cases/onnx/*.onnxtxt"))],
        "ir": sorted(ROOT.glob("tests/cases/torch/*.ir")),
        "tir": [folder / "encoder.tir"],
        "safetensors": [safetensors_file.save(folder / "w", weights, {"bias": "None"})],
    }
    output, old = folder / "out/model.onnx", b"the old output"
    output.parent.mkdir()
    rng = random.Random(0)
    accepted = 0
    for suffix, originals in samples.items():
        path = folder / f"damaged.{suffix}"
        source = [folder / "linear.ir", "--weights", path] if suffix == "safetensors" else [path]
        for _ in range(copies):
            path.write_bytes(damage(rng.choice(originals).read_bytes(), rng))
            output.write_bytes(old)
            run = tenon("opt", *source, "-o", output, status=None)
            assert list(output.parent.iterdir()) == [output]
            if run.returncode == 0:
                assert onnx.load(output).HasField("graph")
                tenon("verify", output)
                accepted += 1
            else:
                assert run.returncode == 1, (path.read_bytes(), run.stderr)
                assert "error: " in run.stderr and "internal error" not in run.stderr, run.stderr
                assert output.read_bytes() == old
    total = copies * len(samples)
    return f"{total:,} damaged files: {accepted:,} gave a valid model, and the rest a message"


CHECKS = (large_weights, small_stack, deep_nesting, kills, damaged_files)


def main() -> None:
    checks = {check.__name__: check for check in CHECKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=checks, help=", ".join(checks))
    print("| Check | Result |\n|---|---|")
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| `{name}` | {checks[name](Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
