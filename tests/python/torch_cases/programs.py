"""Functions with control flow, containers and writes, and whole modules, for record.py.

Each has the arguments of one or more runs: see `make` there.
"""

import math
from typing import Optional

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

SCOPE = {
    "torch": torch,
    "torchvision": torchvision,
    "F": functional,
    "math": math,
    "Tensor": Tensor,
    "Optional": Optional,
}

PROGRAMS = {
    "numbers": (
        """
        def f(a: int, b: int, c: float):
            return (a // b, a % b, a / b, a * c, c // b, c % b, -a, abs(a), max(a, b), min(c, 1.0),
                    a < c, not a > b, math.floor(c), math.ceil(c), math.sqrt(abs(c)), a ** 2.0)
        """,
        [7, -2, 2.5],
        [-7, 2, -0.1],
    ),
    "identity and text": (
        """
        def f(x, y):
            z = x if x.dim() == 1 else y
            return x is z, x is y, x + 0 is not x, "{} axes".format(x.dim()) == "1 axes"
        """,
        "f2 f2",
    ),
    "range with a step": (
        """
        def f(x, n: int):
            for i in range(n, 1, -2):
                x = x * 0.5 + i
            return x
        """,
        ["f2", 6],
        ["f2", 0],
    ),
    "while with break and early return": (
        """
        def f(x, limit: float):
            steps = 0
            while bool(x.abs().sum() < limit):
                x = x * 2
                steps += 1
                if steps > 3:
                    break
                if bool(x.sum() > 30):
                    return x + 100, steps
            return x, steps
        """,
        ["p3", 0.0],
        ["p3", 25.0],
        ["p3", 1e6],
        ["f3", 1e6],
    ),
    "loop that grows a tensor": (
        """
        def f(x, n: int):
            for _ in range(n):
                x = torch.cat([x, x[:1] + 1])
            return x.t()
        """,
        ["f1x2", 3],
        ["f1x2", 0],
    ),
    "appends in a loop": (
        """
        def f(x):
            rows: list[Tensor] = []
            sums: list[float] = []
            for t in range(x.size(0)):
                row = x[t] * t
                row.relu_()
                if t != 1:
                    rows.append(row)
                sums.append(float(row.sum()))
            return torch.stack(rows).transpose(0, 1), rows[-1], len(rows), torch.tensor(sums)
        """,
        "l3x2",
        "l5x2",
    ),
    "list methods": (
        """
        def f(x, y):
            items = [x, y]
            items.insert(1, x + y)
            items[0] = x * 2
            items[1] += 1
            items.extend([y, y * 3])
            last = items.pop()
            del items[2]
            items.reverse()
            return items + [last], items[1:] * 2, x.size()[::-1][0], 3 in x.shape
        """,
        "f2x3 f2x3",
    ),
    "lists of unknown length": (
        """
        def f(xs: list[Tensor], sizes: list[int], i: int):
            ys = [xs[i]] + xs
            ys[i] = ys[0] * 2
            ys.pop(1)
            counts = sizes[1:] + [i]
            counts[0] = 9
            a, b = sizes[:2]
            return torch.cat(list(ys)), torch.tensor(counts), sum(sizes), a - b, 4 in sizes
        """,
        [["f2", "f2", "f2"], [1, 2, 3], -1],
        [["f2", "f2"], [4, 5], 0],
    ),
    "list of tuples in a loop": (
        """
        def f(x):
            pairs = [(x[0], 0)]
            for t in range(x.size(0)):
                pairs.append((pairs[-1][0] + x[t], t))
            total = x[0]
            for value, weight in pairs:
                total = total + value * weight
            return total
        """,
        "f2x3",
        "f4x3",
    ),
    "dict through a branch and a loop": (
        """
        def f(x, n: int):
            state = {"a": (x, [x + 1]), "b": (x * 2, [x])}
            for i in range(n):
                if i % 2 == 0:
                    state["a"] = (state["b"][0] + 1, state["a"][1])
                else:
                    state = {"a": state["b"], "b": (state["a"][1][0] * 3, [state["a"][0]])}
            return state, [k == "a" for k in state.keys()], "c" in state
        """,
        ["f2", 0],
        ["f2", 3],
    ),
    "optional state": (
        """
        def f(x, pair: tuple[Tensor, int]):
            h: Optional[Tensor] = None
            for t in range(x.size(0)):
                h = x[t] if h is None else h * pair[0] + pair[1]
            assert h is not None
            return h
        """,
        ["f1x2", ("f2", 3)],
        ["f3x2", ("f2", 3)],
    ),
    "writes through slices": (
        """
        def f(x, y):  # traced too
            z = x.clone()
            row = z[1]
            z[:, 1:3] = y
            z[0, ::2] += 5
            z[-1][-1:].zero_()
            z[1:][:, 0].mul_(2)
            return z, row + 0
        """,
        "f3x4 l2",
        "f5x4 l2",
    ),
    "writes through other views": (
        """
        def f(x):  # traced too
            z = x + 0
            wide = z[:1].expand(2, 4)
            z.view(-1)[2:5] = 0
            z.t()[0].add_(1)
            z.view(2, 2, 2).permute(2, 0, 1)[1].neg_()
            a, b = z.chunk(2, 1)
            a.sigmoid_()
            z.unsqueeze(0).mul_(2)
            return z, b + 0, wide + 0
        """,
        "f2x4",
    ),
    "writes by index": (
        """
        def f(x, i):  # traced too
            z = x.clone()
            z[z > 1] = 0.5
            z[i, :, i + 1] = x[0, :, 0]
            z[:, i] = 7
            z[:, i + 1, i] = x[:, 0, :1]
            z[z[:, 0, 0] < 9] *= 2
            return z
        """,
        "f2x3x4 k1",
    ),
    "writes keep the element type": (
        """
        def f(x, y):  # traced too
            z = x.clone()
            z += y
            z.clamp_(min=0).unsqueeze_(0)
            mask = z > 1
            mask &= y > 0
            return z, mask, x.clone().gt_(0)
        """,
        "f3 d3",
    ),
    "writes in branches and loops": (
        """
        def f(x, n: int):
            out = torch.zeros(4, 2)
            first = out[0]
            total = torch.zeros(2)
            for i in range(n):
                if i != 1:
                    out[i] = x + first
                total += out[i]
            return out, total
        """,
        ["f2", 3],
        ["f2", 0],
    ),
}


class Call(nn.Module):
    """Keeps the first result of a layer that gives several."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


class Attend(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.layer = nn.MultiheadAttention(4, 2, batch_first=batch_first)

    def forward(self, x):
        hidden = torch.zeros(x.size(0), x.size(1), dtype=torch.bool)
        hidden[:, 0] = True
        mask = hidden if self.layer.batch_first else hidden.t()
        return self.layer(x, x, x, key_padding_mask=mask)


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(3, 2), nn.GRUCell(2, 2)
        self.tanh, self.relu = nn.RNNCell(2, 2), nn.RNNCell(2, 2, False, "relu")

    def forward(self, x):
        h, c = self.lstm(x, self.lstm(x))
        return self.relu(self.tanh(self.gru(h, c), h), c)


class States(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(3, 2, 2, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.layer(x, self.layer(x)[1])


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(3, 2, bidirectional=True)

    def forward(self, x):
        lengths = (x[..., 0] > 0).sum(1).clamp(min=1)
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)
        output, state = self.layer(packed)
        return nn.utils.rnn.pad_packed_sequence(output, True, -1.0), state


def small_network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(4, 3),
    )


def encoder_layer(**options):
    return nn.Sequential(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, **options))


MODULES = {
    "small network": (small_network, "f1x2x4x4", "f2x2x6x4"),
    "lstm": (States, "f2x3x3", "f1x4x3"),
    "gru": (lambda: Call(nn.GRU(3, 2, 2)), "f3x2x3", "f4x1x3"),
    "gru without biases": (lambda: Call(nn.GRU(3, 2, bias=False, bidirectional=True)), "f3x3"),
    "rnn": (lambda: Call(nn.RNN(3, 2, bidirectional=True)), "f3x2x3"),
    "relu rnn": (lambda: Call(nn.RNN(3, 2, nonlinearity="relu")), "f3x2x3"),
    "packed lstm": (Packed, "f3x4x3", "f2x5x3"),
    "cells": (Cells, "f2x3", "f3x3"),
    "attention": (lambda: Attend(False), "f3x2x4", "f4x3x4"),
    "fused attention": (lambda: Attend(True), "f2x3x4", "f3x4x4"),
    "encoder layer": (encoder_layer, "f2x3x4", "f1x5x4"),
    "pre-norm encoder layer": (lambda: encoder_layer(norm_first=True, activation="gelu"), "f2x3x4"),
}
