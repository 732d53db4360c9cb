"""Records what PyTorch prints and computes for each case, for tests that run without PyTorch.

    python tests/python/torch_cases/record.py

Needs torch, torchvision and safetensors: bench/corpus/environment.yml has them.
"""

import json
import linecache
import lzma
import re
import runpy
import warnings
import zlib
from pathlib import Path

import numpy as np
import torch
from formulas import FORMULAS
from operators import OPERATORS
from programs import MODULES, PROGRAMS, SCOPE
from torch import nn

RECORDING = Path(__file__).with_name("recorded.json.xz")
RECIPE = runpy.run_path(Path(__file__).parents[3] / "examples/pytorch/save_for_tenon.py")
DTYPES = {
    "f": torch.float32,
    "p": torch.float32,
    "d": torch.float64,
    "h": torch.float16,
    "l": torch.int64,
    "k": torch.int64,
    "i": torch.int32,
    "u": torch.uint8,
    "b": torch.bool,
}


def make(spec, rng):
    """ "f2x3" is a float32 tensor of that shape. p is positive, and k is an index of 0 or 1."""
    if not isinstance(spec, str):
        return type(spec)(make(s, rng) for s in spec) if isinstance(spec, list | tuple) else spec
    kind, shape = spec[0], [int(size) for size in spec[1:].split("x") if size]
    if kind in "kb":
        values = rng.integers(0, 2, shape)
    elif kind in "liu":
        values = rng.integers(1, 10, shape) * (1 if kind == "u" else rng.choice([-1, 1], shape))
    else:  # eighths compress well
        values = rng.integers(1, 25, shape) / 8 * (1 if kind == "p" else rng.choice([-1, 1], shape))
    return torch.tensor(np.asarray(values)).to(DTYPES[kind])


def encode(value):
    if isinstance(value, list):
        return [encode(item) for item in value]
    array = value.detach().numpy() if torch.is_tensor(value) else np.asarray(value)
    items = array.ravel().tolist()
    if array.dtype.kind == "f":
        items = [float(f"{item:.7g}") for item in items]
    return {"dtype": array.dtype.name, "shape": array.shape, "items": items}


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def fed(arguments):
    """As the converted model takes them: a tuple as its fields, and a list as one sequence."""
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from fed(argument)
        else:
            yield argument


def text_of(graph):
    text = re.sub(r"(, scope: .*| # .*)", "", str(graph))
    return re.sub(r"(, )?requires_grad=\d(, device=cpu)?", "", text)


def define(source):
    """TorchScript reads a function's source from the line cache."""
    name = f"<case {zlib.crc32(source.encode())}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = {**SCOPE, "__name__": "case"}
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def record(name, model, runs, script, opset):
    """`runs` are the arguments of each run. A trace sees the first; the others vary its sizes."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    runs = [[make(spec, rng) for spec in (r.split() if isinstance(r, str) else r)] for r in runs]
    case = {"name": name, "opset": opset, "weights": {}, "metadata": {}, "runs": []}
    if isinstance(model, nn.Module):
        tensors, metadata = RECIPE["state"](model.eval())
        for key, tensor in tensors.items():
            if tensor.is_floating_point():
                kind = "p" if "running_var" in key else "f"
                tensor.copy_(make(kind + "x".join(map(str, tensor.shape)), rng) / 4)
        case["weights"] = {key: encode(tensor) for key, tensor in tensors.items()}
        case["metadata"] = metadata if script else {}
    compiled = (
        torch.jit.script(model)
        if script
        else torch.jit.trace(model, tuple(runs[0]), check_trace=False, strict=False)
    )
    case["graph"] = text_of(compiled.inlined_graph)
    for arguments in runs:
        inputs = [encode(argument) for argument in fed(arguments)]
        outputs = [encode(output) for output in leaves(model(*arguments))]
        case["runs"].append({"inputs": inputs, "outputs": outputs})
    return case


def main():
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    cases = []
    for runs, expressions, *options in OPERATORS + FORMULAS:
        runs = [run.strip() for run in runs.split("|")]
        opset = next((o for o in options if isinstance(o, int)), 11)
        parameters = ", ".join("xyzuvw"[: len(runs[0].split())])
        function = define(f"def f({parameters}):\n    return {expressions}\n")
        name = f"{runs[0]}: {expressions}"
        cases.append(record(name, function, runs, "script" in options, opset))
    for name, (source, *runs) in PROGRAMS.items():
        source = re.sub(r"^ {8}", "", source.lstrip("\n"), flags=re.MULTILINE)
        cases.append(record(f"scripted {name}", define(source), runs, True, 13))
        if "# traced too" in source:
            cases.append(record(f"traced {name}", define(source), runs[:1], False, 11))
    for name, (build, *runs) in MODULES.items():
        cases.append(record(f"traced {name}", build(), runs, False, 11))
        cases.append(record(f"scripted {name}", build(), runs, True, 11))
    text = json.dumps({"torch": torch.__version__, "cases": cases}, separators=(",", ":"))
    RECORDING.write_bytes(lzma.compress(text.encode(), preset=9))
    print(f"{len(cases)} cases, {RECORDING.stat().st_size} bytes")


if __name__ == "__main__":
    main()
