"""The cases as a file for `tenon test --explore`.

export PYTHONPATH=tests/python:bench/opsets:bench/folding:bench/corpus
python -m opset_cases.exploring opsets.tir [OPSET...]
"""

import sys
import tempfile
from pathlib import Path

import onnx
import operator_sweep

from command import tenon

from . import CASES, OPERATOR_TESTS

# The importer gives each Constant a tensor, so no ONNX model fires constant-as-weight.
SPELT_CONSTANT = """=== a Constant that is spelt as a float
passes: convert-opset{to=11}
graph opsets {"" = 13} (%x: f32[n]) {
  %c = Constant() {value_float = 2.0}
  %y = Mul(%x, %c)
  return %y
}
"""


def as_text(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "case.onnx"))
        return tenon("print", Path(folder, "case.onnx")).stdout


def write_cases(path, opsets):
    """Each model goes to each of the opsets, or as near to it as it can."""
    models = [(str(case), case.model, case.lowest, case.highest) for case in CASES]
    for name in OPERATOR_TESTS:
        models.append((name, operator_sweep.load(operator_sweep.DATA / name).model, 11, 21))
    with path.open("w") as file:
        file.write(SPELT_CONSTANT)
        for name, model, lowest, highest in models:
            text = as_text(model)
            for opset in sorted({min(max(opset, lowest), highest) for opset in opsets}):
                if opset != model.opset_import[0].version:
                    file.write(
                        f"=== to {opset}: {name}\npasses: convert-opset{{to={opset}}}\n{text}\n"
                    )


if __name__ == "__main__":
    write_cases(Path(sys.argv[1]), [*map(int, sys.argv[2:])] or [7, 11, 17, 24])
