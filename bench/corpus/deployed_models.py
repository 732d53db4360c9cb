"""The five architectures of the deployed set, each with inputs at two sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Case:
    module: nn.Module
    feeds: list[dict[str, Tensor]]  # the first is the example
    axes: dict[str, dict[int, str]]
    outputs: list[str]


class Call(nn.Module):
    """Gives a model flat tensors in and out."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *args: Tensor) -> Any:
        return self.call(self.model, *args)


def shaken(model: nn.Module) -> nn.Module:
    """Moves norms and biases off 1 and 0, as training does, so that they do not fold away."""
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.add_(0.05 * torch.randn_like(tensor))
        for name, tensor in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                tensor.add_(0.2 * torch.rand_like(tensor))
    return model.eval()


def padding_mask(batch: int, length: int) -> Tensor:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -1] = 0
    return mask


def decoder(kind: str, **extra: Any) -> Case:
    from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

    config = AutoConfig.for_model(
        kind,
        vocab_size=128,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=128,
        pad_token_id=0,
        **extra,
    )
    names = [f"{layer}_{part}" for layer in range(2) for part in ("key", "value")]

    def call(model: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        cache = DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        return out.logits, *(
            t for layer in out.past_key_values.layers for t in (layer.keys, layer.values)
        )

    def feed(batch: int, seq: int, past: int) -> dict[str, Tensor]:
        return {
            "input_ids": torch.randint(1, 128, (batch, seq)),
            "attention_mask": padding_mask(batch, past + seq),
            "position_ids": torch.arange(past, past + seq).repeat(batch, 1),
            **{f"past_{name}": torch.randn(batch, 2, past, 16) for name in names},
        }

    axes = {
        "input_ids": {0: "batch", 1: "seq"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "seq"},
        **{f"past_{name}": {0: "batch", 2: "past"} for name in names},
    }
    model = shaken(AutoModelForCausalLM.from_config(config))
    return Case(
        Call(model, call),
        [feed(2, 3, 5), feed(1, 7, 0)],
        axes,
        ["logits", *(f"present_{n}" for n in names)],
    )


def whisper() -> Case:
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration(
        WhisperConfig(
            vocab_size=128,
            num_mel_bins=16,
            d_model=64,
            encoder_layers=2,
            decoder_layers=2,
            encoder_attention_heads=4,
            decoder_attention_heads=4,
            encoder_ffn_dim=96,
            decoder_ffn_dim=96,
            max_source_positions=20,
            max_target_positions=32,
            pad_token_id=0,
            bos_token_id=1,
            eos_token_id=2,
            decoder_start_token_id=1,
        )
    )
    feeds = [
        {"features": torch.randn(b, 16, 40), "ids": torch.randint(3, 128, (b, s))}
        for b, s in ((2, 5), (3, 1))
    ]
    module = Call(
        shaken(model),
        lambda m, x, ids: m(input_features=x, decoder_input_ids=ids, use_cache=False).logits,
    )
    return Case(
        module, feeds, {"features": {0: "batch"}, "ids": {0: "batch", 1: "seq"}}, ["logits"]
    )


def bert() -> Case:
    from transformers import BertConfig, BertModel

    model = BertModel(
        BertConfig(
            vocab_size=128,
            hidden_size=64,
            intermediate_size=96,
            num_hidden_layers=2,
            num_attention_heads=4,
            max_position_embeddings=32,
        )
    )
    feeds = [
        {"ids": torch.randint(3, 128, (b, s)), "mask": padding_mask(b, s)}
        for b, s in ((2, 6), (3, 9))
    ]
    module = Call(shaken(model), lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    return Case(
        module, feeds, {name: {0: "batch", 1: "seq"} for name in ("ids", "mask")}, ["hidden"]
    )


def image_case(module: nn.Module, outputs: list[str]) -> Case:
    feeds = [{"pixels": torch.randn(2, 3, 64, 96)}, {"pixels": torch.randn(1, 3, 128, 64)}]
    return Case(module, feeds, {"pixels": {0: "batch", 2: "height", 3: "width"}}, outputs)


def conv_bn(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


class Yolo(nn.Module):
    """YOLOv8's parts: C2f, SPPF, an upsampling neck, and a head with DFL and anchors."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_bn(3, 8, 3, 2), conv_bn(8, 16, 3, 2))
        self.c2f_in, self.c2f_mid, self.c2f_out = (
            conv_bn(16, 16, 1),
            conv_bn(8, 8),
            conv_bn(24, 16, 1),
        )
        self.down, self.sppf, self.neck = (
            conv_bn(16, 16, 3, 2),
            conv_bn(48, 16, 1),
            conv_bn(32, 16, 1),
        )
        self.heads = nn.ModuleList(nn.Conv2d(16, 4 * 8 + 3, 1) for _ in range(2))
        self.dfl = nn.Conv2d(8, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.c2f_in(self.stem(x)).chunk(2, 1)
        fine = self.c2f_out(torch.cat([a, b, b + self.c2f_mid(b)], 1))
        pools = [self.down(fine)]
        pools.extend(F.max_pool2d(pools[-1], 5, 1, 2) for _ in range(2))
        coarse = self.sppf(torch.cat(pools, 1))
        fine = self.neck(torch.cat([F.interpolate(coarse, scale_factor=2.0), fine], 1))
        maps, anchors, strides = [], [], []
        for head, level, stride in zip(self.heads, (fine, coarse), (4.0, 8.0), strict=True):
            h, w = level.shape[2:]
            ys, xs = torch.meshgrid(torch.arange(h) + 0.5, torch.arange(w) + 0.5, indexing="ij")
            anchors.append(torch.stack((xs, ys), -1).view(-1, 2))
            strides.append(torch.full((h * w, 1), stride))
            maps.append(head(level).view(x.shape[0], 35, -1))
        box, classes = torch.cat(maps, 2).split((32, 3), 1)
        box = self.dfl(box.view(x.shape[0], 4, 8, -1).transpose(2, 1).softmax(1)).view(
            x.shape[0], 4, -1
        )
        (near, far), anchors = box.chunk(2, 1), torch.cat(anchors).T[None]
        low, high = anchors - near, anchors + far
        return torch.cat(
            [
                torch.cat([(low + high) / 2, high - low], 1) * torch.cat(strides).T,
                classes.sigmoid(),
            ],
            1,
        )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(4, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
        )
        self.second = nn.Sequential(
            nn.GroupNorm(4, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1)
        )
        self.time, self.skip = nn.Linear(32, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return (
            self.skip(x) + self.second(self.first(x) + self.time(F.silu(time))[:, :, None, None])
        ) / 1.0


class UNet(nn.Module):
    """Stable Diffusion's parts: a timestep embedding, GroupNorm, cross-attention and GEGLU."""

    def __init__(self) -> None:
        super().__init__()
        self.time, self.enter, self.leave = (
            nn.Linear(32, 32),
            nn.Conv2d(4, 16, 3, padding=1),
            nn.Conv2d(16, 4, 1),
        )
        self.first, self.down, self.last = (
            Residual(16, 16),
            nn.Conv2d(16, 32, 3, 2, 1),
            Residual(48, 16),
        )
        self.norm, self.geglu = nn.LayerNorm(32), nn.Linear(32, 64)
        self.q, self.k, self.v, self.o = (nn.Linear(32, 32, bias=False) for _ in range(4))

    def forward(self, latent: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        angles = timestep[:, None].float() * torch.exp(-9.21 * torch.arange(16) / 16)
        time = self.time(torch.cat([angles.cos(), angles.sin()], -1))
        skip = self.first(self.enter(latent), time)
        x = self.down(skip)
        b, c, h, w = x.shape
        x = x.permute(0, 2, 3, 1).reshape(b, h * w, c)
        heads = (
            t.view(b, -1, 4, 8).transpose(1, 2)
            for t in (self.q(self.norm(x)), self.k(context), self.v(context))
        )
        x = x + self.o(F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(b, -1, c))
        value, gate = self.geglu(x).chunk(2, -1)
        x = (x + value * F.gelu(gate)).reshape(b, h, w, c).permute(0, 3, 1, 2)
        return self.leave(self.last(torch.cat([F.interpolate(x, scale_factor=2.0), skip], 1), time))


def unet() -> Case:
    feeds = [
        {
            "latent": torch.randn(b, 4, h, w),
            "timestep": torch.randint(0, 50, (b,)),
            "context": torch.randn(b, s, 32),
        }
        for b, h, w, s in ((2, 8, 12, 5), (1, 16, 8, 7))
    ]
    axes = {
        "latent": {0: "batch", 2: "height", 3: "width"},
        "timestep": {0: "batch"},
        "context": {0: "batch", 1: "seq"},
    }
    return Case(Call(shaken(UNet()), nn.Module.__call__), feeds, axes, ["noise"])


ARCHITECTURES: dict[str, Callable[[], Case]] = {
    "qwen3": partial(decoder, "qwen3"),
    "yolo": lambda: image_case(Call(shaken(Yolo()), nn.Module.__call__), ["detections"]),
    "unet": unet,
    "bert": bert,
    "whisper": whisper,
}
TRACED = ("qwen3", "bert", "yolo")


def build(architecture: str) -> Case:
    torch.manual_seed(0)
    case = ARCHITECTURES[architecture]()
    case.module.eval()
    return case
