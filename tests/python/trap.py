"""A small model in ONNX's text syntax, and the check that `tenon opt` keeps its results."""

from dataclasses import dataclass, field

import numpy as np
import onnx

import judge
from command import tenon

MAX_BYTES = 100_000


@dataclass
class Trap:
    text: str
    # Inputs left out are drawn at random.
    feeds: list[dict[str, object]] = field(default_factory=lambda: [{}])
    opset: int = 17
    # How many of these operators must remain.
    keeps: dict[str, int] = field(default_factory=dict)


def weights(name: str, *shape: int, low: float = -1) -> str:
    values = np.random.default_rng(sum(name.encode())).uniform(low, 1, shape).ravel()
    return f"float[{','.join(map(str, shape))}] {name} = {{{','.join(f'{v:.3f}' for v in values)}}}"


def build(trap: Trap) -> tuple[onnx.ModelProto, list[dict[str, np.ndarray]]]:
    others = ', "com.microsoft": 1' if "com.microsoft." in trap.text else ""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {trap.opset}{others}]>\n{trap.text}'
    )
    rng, feeds = np.random.default_rng(0), []
    for given in trap.feeds:
        feed = {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            data = (
                given[value.name]
                if value.name in given
                else rng.normal(0, 2, [d.dim_value for d in tensor.shape.dim])
            )
            feed[value.name] = np.asarray(data).astype(
                onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            )
        feeds.append(feed)
    return model, feeds


def check(trap: Trap, folder) -> None:
    source, result = folder / "in.onnx", folder / "out.onnx"
    model, feeds = build(trap)
    onnx.save(model, source)
    tenon("opt", source, "-o", result)
    assert result.stat().st_size <= MAX_BYTES
    operators = [node.op_type for node in onnx.load(result).graph.node]
    assert {name: operators.count(name) for name in trap.keeps} == trap.keeps
    assert judge.verdict(source, result, feeds) == "ok"
