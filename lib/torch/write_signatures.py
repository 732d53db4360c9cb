"""Writes signatures.inc from the schemas that PyTorch has registered.

    python lib/torch/write_signatures.py

Needs torch and torchvision: bench/corpus/environment.yml has them.
"""

import importlib
import json
import re
from pathlib import Path

TABLE = Path(__file__).with_name("signatures.inc")
DOMAINS = ("aten", "prim", "prims", "quantized_decomposed", "torchvision")
# Gradients, optimizers, and the kernels of one device or layout, which no portable model holds.
LEFT_OUT = re.compile(
    r"backward|_foreach_|_fused_(ada|sgd)|cudnn|miopen|mkldnn|_mps|mps_|sparse|nested|_test_|fbgemm"
)


def registered() -> list[str]:
    """In the order of the table. Among overloads that is PyTorch's own, which settles ties."""
    torch = importlib.import_module("torch")
    importlib.import_module("torchvision")
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    return [
        str(schema)
        for name in sorted(names)
        if name.split("::")[0] in DOMAINS and not LEFT_OUT.search(name)
        for schema in torch._C._jit_get_schemas_for_operator(name)
    ]


if __name__ == "__main__":
    version = importlib.import_module("torch").__version__.split("+")[0]
    lines = [f"// Written by write_signatures.py from PyTorch {version}."]
    TABLE.write_text("\n".join(lines + [json.dumps(text) + "," for text in registered()]) + "\n")
