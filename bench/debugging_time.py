#!/usr/bin/env python3
"""Times `--check`, `diff` and `reduce` on deep transformers, and splits that with ONNX Runtime.

The runtime works in the command's child processes, so their CPU time is its share. The layers are
tiny: what grows is the graph.
"""

import argparse
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[1]
LAYER = """
    mean{i} = ReduceMean <axes = [-1]> (h{i})
    centred{i} = Sub (h{i}, mean{i})
    shape{i} = Shape (centred{i})
    rows{i} = Slice (shape{i}, zero, two)
    split{i} = Concat <axis = 0> (rows{i}, heads)
    q{i} = MatMul (centred{i}, wq{i})
    k{i} = MatMul (centred{i}, wk{i})
    qh{i} = Reshape (q{i}, split{i})
    kh{i} = Reshape (k{i}, split{i})
    qt{i} = Transpose <perm = [0, 2, 1, 3]> (qh{i})
    kt{i} = Transpose <perm = [0, 2, 1, 3]> (kh{i})
    ktt{i} = Transpose <perm = [0, 1, 3, 2]> (kt{i})
    scores{i} = MatMul (qt{i}, ktt{i})
    weights{i} = Softmax (scores{i})
    mixed{i} = MatMul (weights{i}, kt{i})
    back{i} = Transpose <perm = [0, 2, 1, 3]> (mixed{i})
    merged{i} = Reshape (back{i}, shape{i})
    up{i} = MatMul (merged{i}, wu{i})
    curve{i} = Erf (up{i})
    h{next} = Add (h{i}, curve{i})
"""


def transformer(layers: int) -> onnx.ModelProto:
    body = "".join(LAYER.format(i=i, next=i + 1) for i in range(layers))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        transformer (float[batch,seq,8] h0) => (float[batch,seq,8] h{layers})
        <int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[2] heads = {{2, 4}}> {{ {body} }}""")
    random = np.random.default_rng(0)
    for i in range(layers):
        for name, scale in (("wq", 0.3), ("wk", 0.3), ("wu", 1 / layers)):
            weight = scale * random.standard_normal((8, 8), np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"{name}{i}"))
    return model


def cpu_seconds(command: list[str | Path], status: int) -> tuple[float, float]:
    """Those of the command itself, and those of its children."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        log = process.stderr.read().decode() if process.stderr else ""
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    if process.returncode != status or "not-checked" in log:
        raise SystemExit(f"{command[1]} ended with {process.returncode}:\n{log}")
    user, system, children_user, children_system = map(int, fields[11:15])
    ticks = os.sysconf("SC_CLK_TCK")
    return (user + system) / ticks, (children_user + children_system) / ticks


def measure(build: Path, layers: int, folder: Path) -> dict[str, tuple[float, float]]:
    model, result, small = (folder / f"{name}.onnx" for name in ("model", "result", "small"))
    onnx.save(transformer(layers), model)
    plugin = build / "examples/faulty_passes.so"
    faulty: list[str | Path] = [
        "--load-plugin",
        plugin,
        "--passes",
        "default,erf-to-tanh",
        "--check",
    ]
    commands: dict[str, tuple[list[str | Path], int]] = {
        "`opt --check`": (["opt", model, "-o", result, "--check"], 0),
        "`opt --check` with a faulty rule": (["opt", model, "-o", small, *faulty], 3),
        "`diff`": (["diff", model, result], 1),
        "`reduce --check`": (["reduce", model, "-o", small, *faulty], 0),
    }
    return {
        title: cpu_seconds([build / "bin/tenon", *arguments], status)
        for title, (arguments, status) in commands.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--build", type=Path, default=ROOT / "build/release")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        columns = [measure(arguments.build, layers, Path(folder)) for layers in arguments.layers]
    print("| Command |", *(f"Tenon, {n} layers | Runtime |" for n in arguments.layers))
    print("|---|" + "--:|--:|" * len(columns))
    for title in columns[0]:
        print(f"| {title} |", *(f"{time:.2f} s |" for column in columns for time in column[title]))


if __name__ == "__main__":
    main()
