"""Converts graphs that PyTorch printed, and compares with the values that it computed.

torch_cases/record.py makes the recording.
"""

import itertools
import json
import lzma
import re

import numpy as np
import onnx
import pytest

import judge
import safetensors_file
from command import ROOT, tenon

RECORDING = ROOT / "tests/python/torch_cases/recorded.json.xz"
CASES = json.loads(lzma.decompress(RECORDING.read_bytes()))["cases"]
# Operators that are written in another way at older opsets.
VERSIONED = re.compile(
    r"aten::(.*softmax|gelu|mish|hardswish|layer_norm|tri[lu]|le|pow|clamp|upsample\w+|reshape"
    r"|squeeze|split|mean|lstm|grid_sampler|scatter_\w+|cum\w+|\w+_loss|linalg_inv|_unique2)\(|torchvision::"
)


def decode(value):
    if isinstance(value, list):
        items = [decode(item) for item in value]
        return np.array(items) if items[0].ndim == 0 else items
    return np.array(value["items"], value["dtype"]).reshape(value["shape"])


def tensor_inputs(case):
    """The name of each tensor input, with what it is in each run."""
    header = case["graph"].split("):\n")[0]
    position = 0
    for name, type_ in re.findall(r"%([\w.]+) : (.*)", header):
        if type_.startswith("__torch__"):
            continue
        if re.match(r"\(?[A-Z]", type_):
            values = [run["inputs"][position] for run in case["runs"]]
            yield name.split(".")[0], [v[0] if isinstance(v, list) else v for v in values]
        position += 2 if type_.startswith("(") else 1


def input_flags(case):
    for name, values in tensor_inputs(case):
        by_axis = zip(*(value["shape"] for value in values), strict=True)
        sizes = [str(s[0]) if len(set(s)) == 1 else f"{name}{i}" for i, s in enumerate(by_axis)]
        yield from ("--input-shape", f"{name}={','.join(sizes)}")
        yield from ("--input-type", f"{name}={values[0]['dtype']}")


def check(case, folder, *flags):
    (folder / "model.ir").write_text(case["graph"])
    weights = {name: decode(tensor) for name, tensor in case["weights"].items()}
    safetensors_file.save(folder / "weights.safetensors", weights, case["metadata"])
    arguments = ["model.ir", "--weights", "weights.safetensors", "-o", "model.onnx"]
    tenon("opt", *arguments, *input_flags(case), *flags, cwd=folder)

    model = onnx.load(folder / "model.onnx")
    if all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
        onnx.checker.check_model(model, full_check=True)
    for session, run in itertools.product(judge.sessions(folder / "model.onnx"), case["runs"]):
        names = [value.name for value in session.get_inputs()]
        results = session.run(None, dict(zip(names, map(decode, run["inputs"]), strict=True)))
        for i, (got, want) in enumerate(zip(results, map(decode, run["outputs"]), strict=True)):
            assert (i, got.dtype, got.shape) == (i, want.dtype, want.shape)
            if want.dtype.kind == "f":
                tolerance = 2e-3 if want.dtype == np.float16 else 2e-5
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"output {i}")
            else:
                np.testing.assert_array_equal(got, want, err_msg=f"output {i}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"][:60])
def test_matches_pytorch(case, tmp_path):
    check(case, tmp_path)
    if VERSIONED.search(case["graph"]):
        check(case, tmp_path, "--opset", case["opset"], "--passes", "none")
