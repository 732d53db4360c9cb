"""Converts two modules to ONNX. See docs/use/pytorch.md."""

import torch
from torch import Tensor, nn

import tenon

net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
tenon.from_torch(
    net,
    torch.randn(2, 3, 32, 32),
    output="model.onnx",
    dynamic_axes={"input": {0: "batch"}},
    check=True,
)


class Scorer(nn.Module):
    def forward(self, pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        scores = torch.stack([(a * b).sum(1) for a, b in pairs])
        return {"scores": scores, "best": scores.argmax(0)}


pairs = [(torch.randn(2, 4), torch.randn(2, 4)), (torch.randn(2, 4), torch.randn(2, 4))]
model = tenon.from_torch(torch.jit.script(Scorer()), (pairs,), dynamic_axes={"pairs": {0: "batch"}})
assert [x.name for x in model.graph.input] == ["pairs.0.0", "pairs.0.1", "pairs.1.0", "pairs.1.1"]
assert [y.name for y in model.graph.output] == ["scores", "best"]
