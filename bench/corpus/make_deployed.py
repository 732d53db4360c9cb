#!/usr/bin/env python3
"""Write small models as people deploy them: make_deployed.py OUT_DIR [NAME_PREFIX...]

Each is NAME.onnx with inputs NAME.0.npz and NAME.1.npz (two sizes where dynamic; for a
decoder, NAME.1.npz has an empty cache). The exporters keep their default settings.

  ARCH_18, ARCH_23   torch.onnx.export (dynamo) at that opset
  ARCH.pt2           torch.export.save, with the same dynamic axes; it goes with ARCH_18's inputs
  ARCH_ts            torch.onnx.export(dynamo=False) at opset 17
  BASE_dynq, _qdq, _qdq16, _qdqtrt, _qop, _nbits, _qdq4   onnxruntime.quantization
  BASE_fp16; _ortfused, _scriptfused, _ortall             float16; com.microsoft operators

Files that exist are kept. Run it in the corpus's environment.
"""

import logging
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch

from deployed_models import ARCHITECTURES, TRACED, build


def export(name: str, path: Path) -> None:
    architecture, how = name.split("_")
    case = build(architecture)
    example = case.feeds[0]
    if how == "18":
        shapes = tuple(dict.fromkeys(case.axes[n], torch.export.Dim.DYNAMIC) for n in example)
        program = torch.export.export(
            case.module, tuple(example.values()), dynamic_shapes=(shapes,)
        )
        torch.export.save(program, path.with_name(f"{architecture}.pt2"))
    options: dict[str, Any]
    if how == "ts":
        options = dict(dynamo=False, opset_version=17, dynamic_axes=case.axes)
    else:
        options = dict(
            opset_version=int(how),
            dynamic_shapes=(tuple(case.axes[n] for n in example),),
            external_data=False,
            verbose=False,
        )
    torch.onnx.export(
        case.module,
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=case.outputs,
        **options,
    )
    for index, feed in enumerate(case.feeds):
        np.savez(
            path.with_suffix(f".{index}.npz"), **{key: value.numpy() for key, value in feed.items()}
        )


def quantize_dynamic(source: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(source)
        del model.graph.value_info[:]  # the quantizer trips over the dynamo exporter's
        onnx.save(model, f"{folder}/m.onnx")
        quantize_dynamic(f"{folder}/m.onnx", path)


def quantize_static(
    source: Path, path: Path, form: str = "QDQ", activations: str = "QUInt8", **options: Any
) -> None:
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        feeds = iter([dict(np.load(source.with_suffix(".0.npz")))])

        def get_next(self) -> dict[str, Any] | None:
            return next(self.feeds, None)

    q.quantize_static(
        source,
        path,
        Reader(),
        q.QuantFormat[form],
        activation_type=q.QuantType[activations],
        **options,
    )


def quantize_weights(source: Path, path: Path, form: str = "QOperator") -> None:
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, quant_format=QuantFormat[form]
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def to_float16(source: Path, path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.save_model_to_file(str(path))


def fuse_transformer(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(
        str(source), "bert", num_heads=4, hidden_size=64, opt_level=0
    ).save_model_to_file(str(path))


def fuse_with_onnxscript(source: Path, path: Path) -> None:
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    onnx_ir.save(optimize_for_ort(onnx_ir.load(source))[0], path)


def save_from_runtime(source: Path, path: Path) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(source, options)


TENSORRT = {
    "ActivationSymmetric": True,
    "DedicatedQDQPair": True,
    "AddQDQPairToWeight": True,
    "QuantizeBias": False,
}
DERIVED: dict[str, Callable[[Path, Path], None]] = {
    "qwen3_18_dynq": quantize_dynamic,
    "bert_ts_dynq": quantize_dynamic,
    "yolo_18_dynq": quantize_dynamic,
    "yolo_18_qdq": partial(quantize_static, per_channel=True),
    "yolo_18_qdqtrt": partial(quantize_static, activations="QInt8", extra_options=TENSORRT),
    "bert_ts_qdqtrt": partial(
        quantize_static,
        activations="QInt8",
        extra_options=TENSORRT,
        op_types_to_quantize=["MatMul", "Add"],
    ),
    "yolo_18_qop": partial(quantize_static, form="QOperator"),
    "unet_18_qdq": quantize_static,
    "unet_18_qdq16": partial(
        quantize_static, activations="QUInt16", extra_options={"UseQDQContribOps": True}
    ),
    "bert_ts_qdq": quantize_static,
    "whisper_18_qdq": quantize_static,
    "qwen3_18_nbits": quantize_weights,
    "qwen3_ts_nbits": quantize_weights,
    "qwen3_23_qdq4": partial(quantize_weights, form="QDQ"),
    "qwen3_18_fp16": to_float16,
    "unet_18_fp16": to_float16,
    "bert_ts_ortfused": fuse_transformer,
    "qwen3_18_scriptfused": fuse_with_onnxscript,
    "qwen3_18_ortall": save_from_runtime,
}


def derive(name: str, path: Path) -> None:
    source = path.with_stem(name.rpartition("_")[0])
    DERIVED[name](source, path)
    for suffix in (".0.npz", ".1.npz"):
        shutil.copy(source.with_suffix(suffix), path.with_suffix(suffix))


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, prefixes = Path(sys.argv[1]), tuple(sys.argv[2:]) or ("",)
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    failures = 0
    exports = [
        f"{name}_{how}"
        for how in ("18", "23", "ts")
        for name in ARCHITECTURES
        if how != "ts" or name in TRACED
    ]
    for name in (*exports, *DERIVED):
        path = folder / f"{name}.onnx"
        if path.exists() or not name.startswith(prefixes):
            continue
        try:
            (derive if name in DERIVED else export)(name, path)
            print(name, "written", flush=True)
        except Exception as error:  # one exporter's failure should not cost the other models
            failures += 1
            print(
                name, "FAILED:", " ".join(str(error.__cause__ or error).split())[:400], flush=True
            )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
