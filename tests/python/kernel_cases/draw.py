"""Random shapes, axes and tensors, and the table of makers."""

import math
import random

import numpy as np

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64
FLOATS = [F32, F32, F32, F64, F16]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = [I64, I64, I32, np.int16, np.int8, *UNSIGNED]
NUMBERS = [*FLOATS, F32, F32, *INTEGERS]
COMMON = [F32, F32, F64, I32, I64]
ANY = [*NUMBERS, np.bool_, np.object_]
# The runtime's process does not survive some empty inputs of these.
DIES_ON_EMPTY = {"LpNormalization", "OneHot", "TopK", "Unique"}
MAKERS = {}


class Draw(random.Random):
    opset = 0
    op = ""
    outputs = 1

    def chance(self, probability=0.5):
        return self.random() < probability

    def maybe(self, value):
        return value if self.chance() else None

    def flag(self):
        return self.choice([None, 0, 1])

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, low=0, high=4):
        sizes = [1, 2, 3, 4, 5] * 5 + ([] if self.op in DIES_ON_EMPTY else [0])
        return self.choices(sizes, k=self.randint(low, high))

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice([1, size, size]) for size in shape[self.randint(0, len(shape)) :]]

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def axis(self, rank):
        return self.signed(self.randrange(rank), rank)

    def axes(self, rank, least=1):
        return [self.signed(a, rank) for a in self.sample(range(rank), self.randint(least, rank))]

    def tensor(self, shape, dtype=F32, extreme=0.0):
        """With probability `extreme`, some elements are at the ends of the type, or NaN."""
        count = math.prod(shape)
        if dtype is np.object_:
            values, ends = self.choices(["", "a", "b c", " é ", "12", "-3"], k=count), [""]
        elif dtype is np.bool_:
            values, ends = self.ints(count, 0, 1), [1]
        elif np.issubdtype(dtype, np.integer):
            info = np.iinfo(dtype)
            values, ends = (
                self.ints(count, max(info.min, -6), 6),
                [info.min, info.max, info.max - 1],
            )
        else:
            values = [
                self.choice([self.uniform(-3, 3), self.randint(-6, 6) / 2]) for _ in range(count)
            ]
            ends = [math.nan, math.inf, -math.inf, -0.0]
        if self.chance(extreme):
            values = [self.choice([*ends, value, value]) for value in values]
        return np.array(values, dtype).reshape(shape)

    def data(self, low=0, high=4, types=ANY):
        return self.tensor(self.shape(low, high), self.choice(types), extreme=0.2)

    def indices(self, shape, size, dtype=I64):
        low = -size if self.opset >= 11 else 0
        return np.array(self.ints(math.prod(shape), low, max(size - 1, 0)), dtype).reshape(shape)

    def moved(self, opset, inputs, attributes, **arguments):
        """Lists of integers that became operands at `opset`."""
        if self.opset < opset:
            return inputs, attributes | arguments
        return inputs + [None if v is None else i64(v) for v in arguments.values()], attributes


def i64(values):
    return np.array(values, I64)


def makes(names):
    def register(maker):
        MAKERS.update(dict.fromkeys(names.split(), maker))

    return register
