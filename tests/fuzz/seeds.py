"""First inputs and dictionaries for the fuzz targets, from the tests and from ONNX's test data."""

import io
import json
import lzma
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))
import pt2_file  # noqa: E402
import safetensors_file  # noqa: E402

TARGETS = ("onnx", "onnxtxt", "tir", "torchscript", "pt2", "safetensors", "inputs", "pipeline")
LARGEST = 8192
MODELS_PER_OPERATOR = 2
ONNX_DATA = Path(onnx.__file__).parent / "backend/test/data"
# What the seeds lack or have rarely. Operators and passes are added to these.
WORDS = {
    "onnx": "location offset length com.microsoft ai.onnx.ml ai.onnx then_branch body SAME_UPPER",
    "onnxtxt": "=> seq( map( optional( sparse_tensor( float16 bfloat16 uint64 string int4 @alpha "
    'domain: overload: metadata_props: ["location":"x"] -inf nan 1e400 # \ufeff',
    "tir": 'declared loc( @{ #erased #1 as with yield function parameters base64" ... nan(0x '
    "list< dict< optional< opaque< sparse< type< absent any[*] floats[] strings[] list[ $alpha:1 "
    "#npu.layout< \\x00 null none c64 bf16 i4 str 2*n+1 min( max( // \ufeff",
    "torchscript": "block0( -> ?[] Dict( Optional[ List[ Tuple[ Future[ Scalar Device NoneType "
    "requires_grad=0 device=cpu scope: # <Tensor> CPUFloatType{2,2} Columns annotate( ^ with",
    "pt2": "as_none as_float as_floats as_bools as_string as_complex as_int_lists as_device "
    "as_optional_tensors as_sym_float as_scalar_type as_memory_format constant_input token buffer "
    "buffer_mutation map_impl wrap_with_autocast sym_ite sym_size sym_constrain_range view_copy "
    "Symbol( Integer( Float( FloorDiv( Max( Pow( TruncToInt( // ** flat_args Infinity NaN "
    "stack_trace nn_module_stack PK\x01\x02 PK\x05\x06 PK\x06\x06",
    "safetensors": "__metadata__ data_offsets BF16 F8_E4M3 BOOL C64 U64 None True \\u0000 1e400",
    "inputs": "'fortran_order': True 'descr' '<c16' '|b1' '>f4' PK\x01\x02 PK\x05\x06 arr_0",
    "pipeline": 'repeat{max= none ="" =[] =true max-nodes legal illegal accept reject opset',
}
PIPELINES = (
    "default",
    "repeat{max=3}(fold,dce),inline-functions{max-nodes=10}",
    "legalize{illegal=[Softmax,Neg],partly,record=false},simplify",
    'partition{accept=[Add,"Neg"],min-nodes=1,domain="a b"},inline-functions',
    'torch-set-inputs{types=["x=int64"],shapes=["x=n,2"],dynamic=["x=0:batch,1"]}',
    'torch-lower-containers{constants=["c=True"]},torch-to-onnx{opset=13}',
)


def with_constant_inputs(model: onnx.ModelProto, data: Path) -> onnx.ModelProto:
    """A copy whose inputs are initializers, so that it reaches the kernels."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for index, value in enumerate(model.graph.input):
        file = data / f"input_{index}.pb"
        if value.type.HasField("tensor_type") and file.exists():
            tensor = onnx.load_tensor(str(file))
            tensor.name = value.name
            copy.graph.initializer.append(tensor)
            copy.graph.input.remove(value)
    return copy


def onnx_test_models() -> Iterator[onnx.ModelProto]:
    seen: Counter[str] = Counter()
    for file in sorted(ONNX_DATA.glob("*/*/model.onnx")):
        if file.stat().st_size > LARGEST // 4:
            continue
        model = onnx.load(file)
        operator = max((node.op_type for node in model.graph.node), key=len)
        seen[operator] += 1
        if seen[operator] <= MODELS_PER_OPERATOR:
            yield model
            yield with_constant_inputs(model, file.parent / "test_data_set_0")


def files(*patterns: str) -> list[bytes]:
    return [file.read_bytes() for pattern in patterns for file in sorted(ROOT.glob(pattern))]


def safetensors(tensors: dict[str, Any], metadata: dict[str, str]) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        return bytes(safetensors_file.save(Path(file.name), tensors, metadata).read_bytes())


class Seeds:
    """Has a method for each target. `tenon` is the command, which converts between formats."""

    def __init__(self, tenon: Path) -> None:
        self.tenon = tenon

    def of(self, target: str) -> list[bytes]:
        return [seed for seed in getattr(self, target)() if 0 < len(seed) <= LARGEST]

    def dictionary(self, target: str) -> str:
        words = WORDS[target].split(" ")
        if target in ("onnx", "onnxtxt", "tir"):
            words += [schema.name for schema in onnx.defs.get_all_schemas()]
        if target in ("tir", "pipeline"):
            words += self.passes
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
        return "".join(f'"{word}"\n' for word in escaped)

    def convert(self, model: bytes, suffix: str) -> bytes:
        """Empty if Tenon refuses."""
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "model" + suffix)
            command = [str(self.tenon), "opt", "-", "--passes", "none", "-o", str(out)]
            subprocess.run(command, input=model, capture_output=True, check=False)
            return out.read_bytes() if out.exists() else b""

    @cached_property
    def passes(self) -> list[str]:
        listing = subprocess.check_output([self.tenon, "passes"], text=True)
        return re.findall(r"^  ([a-z][a-z-]+) ", listing, re.MULTILINE)

    @cached_property
    def pass_tests(self) -> list[bytes]:
        case = re.compile(rb"^graph .*?(?=^---)", re.MULTILINE | re.DOTALL)
        cases = (text for file in files("tests/tir/*/*.tir") for text in file.split(b"\n==="))
        return [b"tir 1\n" + found[0] for text in cases if (found := case.search(text))]

    @cached_property
    def models(self) -> list[onnx.ModelProto]:
        converted = (self.convert(text, ".onnx") for text in self.pass_tests)
        return [*onnx_test_models(), *(onnx.load_from_string(data) for data in converted if data)]

    @cached_property
    def recorded(self) -> list[dict[str, Any]]:
        (recording,) = files("tests/python/torch_cases/recorded.json.xz")
        return list(json.loads(lzma.decompress(recording))["cases"])

    def onnx(self) -> list[bytes]:
        return files("tests/cases/onnx/*.onnx") + [m.SerializeToString() for m in self.models]

    def onnxtxt(self) -> list[bytes]:
        printed = [self.convert(m.SerializeToString(), ".onnxtxt") for m in self.models[1::2]]
        return files("tests/cases/onnx/*.onnxtxt", "examples/models/*.onnxtxt") + printed

    def tir(self) -> Iterator[bytes]:
        yield from self.pass_tests
        for model in list(onnx_test_models())[1::2]:
            yield self.convert(model.SerializeToString(), ".tir")
        for text in self.torchscript()[::4]:
            yield self.convert(text.partition(b"\0")[0], ".tir")
        for name, text in zip(self.passes * 4, self.pass_tests[::3], strict=False):
            fields = f'passes = "{name}", verify = "full", skip = ["cse"], fold_work = 9'
            yield text.replace(
                b"\n", f'\nmodule @{{"tenon.reproducer" = {{{fields}}}}}\n'.encode(), 1
            )

    def torchscript(self) -> list[bytes]:
        seeds = files("tests/cases/torch/*.ir")
        for case in self.recorded:
            # Strides are most of a trace's text, and the reader skips them.
            seed = re.sub(r"(, )?strides=\[[^]]*\]", "", case["graph"]).encode()
            tensors = {
                name: np.array(tensor["items"], tensor["dtype"]).reshape(tensor["shape"])
                for name, tensor in case["weights"].items()
            }
            seeds.append(seed + b"\0" + safetensors(tensors, case["metadata"]) if tensors else seed)
        return seeds

    def pt2(self) -> Iterator[bytes]:
        for example in pt2_file.EXAMPLES:
            entries = example().files()
            yield entries["models/model.json"].encode()
            for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                yield pt2_file.save(io.BytesIO(), entries, compression=compression).getvalue()
            yield pt2_file.without_checksums(entries)

    def safetensors(self) -> Iterator[bytes]:
        settings = {"stride": "(1, 1)", "padding": "[0, 1]", "groups": "1"}
        settings["options"] = "(0.5, 'a', True, None, {'k': [1]})"
        for dtype in safetensors_file.DTYPES:
            weight = np.ones((2, 2, 1, 1), dtype)
            yield safetensors({"weight": weight, "bias": np.ones(2, dtype)}, settings)
            yield safetensors({"weight": weight}, {**settings, "bias": "None"})

    def inputs(self) -> Iterator[bytes]:
        matrix = np.ones((3, 2), np.float32)
        for array in (matrix, matrix.T, np.array(True), np.zeros((0, 2), np.complex64)):
            loose, archive, packed = io.BytesIO(), io.BytesIO(), io.BytesIO()
            np.save(loose, array)
            np.savez(archive, array, y=matrix)
            np.savez_compressed(packed, array, y=matrix)
            yield from (loose.getvalue(), archive.getvalue(), packed.getvalue())
            yield onnx.numpy_helper.from_array(array, "x").SerializeToString()

    def pipeline(self) -> list[bytes]:
        return [text.encode() for text in (*PIPELINES, *self.passes)]
