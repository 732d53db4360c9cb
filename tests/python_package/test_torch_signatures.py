"""Tenon's table of signatures against PyTorch's schemas, and a lowering made for one of those."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from torch_support import torch

import tenon

WRITER = runpy.run_path(Path(__file__).parents[2] / "lib/torch/write_signatures.py")
HEADING, *LINES = WRITER["TABLE"].read_text().splitlines()
TABLE = [json.loads(line.removesuffix(",")) for line in LINES]


def test_the_table_is_what_pytorch_has_registered():
    pytest.importorskip("torchvision")
    release = ".".join(torch.__version__.split(".")[:2])
    if f"PyTorch {release}." not in HEADING:
        pytest.skip("the table is of another release")
    # In a new process, since what other tests import registers more.
    script = "import json,runpy,sys; print(json.dumps(runpy.run_path(sys.argv[1])['registered']()))"
    command = [sys.executable, "-c", script, WRITER["__file__"]]
    assert json.loads(subprocess.check_output(command)) == TABLE


def test_no_argument_has_moved_in_this_release():
    def names(schema):
        return [argument.name for argument in schema.arguments]

    installed = {(s.name, s.overload_name): names(s) for s in torch._C._jit_get_all_schemas()}
    for text in TABLE:
        if text.startswith("aten::"):
            schema = torch._C.parse_schema(text)
            ours = names(schema)
            theirs = installed.get((schema.name, schema.overload_name), ours)
            assert ours[: len(theirs)] == theirs[: len(ours)], text


@torch.library.custom_op("tenon_test::soft_cap", mutates_args=())
def soft_cap(x: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
    return torch.tanh(x / cap) * cap


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("operator", [soft_cap, torch.ops.tenon_test.soft_cap])
def test_from_torch_takes_a_lowering_of_a_custom_operator(operator):
    @tenon.lowering(operator)
    def lower(op, x, cap):
        return op.Mul(op.Tanh(op.Div(x, cap)), cap)

    def net(x):
        y = soft_cap(x) + soft_cap(x, 2.0)
        return y if y.size(0) == x.size(0) else -y

    x = torch.linspace(-50, 50, 12).reshape(4, 3)
    with pytest.raises(tenon.ModelError, match="tenon_test::soft_cap is not supported"):
        tenon.from_torch(net, x)
    model = tenon.from_torch(net, x, dynamic_axes={"x": [0]}, plugins=[lower], check=True)
    assert {node.op_type for node in model.graph.node} <= {"Add", "Div", "Mul", "Tanh"}
