"""Shows nodes to Tenon with more or less known of their operands, and checks what it infers."""

import itertools
import random
import re
from collections import defaultdict

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from check_shapes import Tally
from command import tenon

from .cases import is_argument, model_of, type_of
from .makers import Wrapped
from .runtime import session

CASES_IN_A_MODEL = 2000


class View:
    """A graph around a case. `vagueness` is the chance that a size is a name and no number."""

    def __init__(self, case, results, number, vagueness):
        self.case, self.prefix, self.vagueness = case, f"v{number}_", vagueness
        self.random = random.Random(f"{case.schema} {case.seed} {vagueness}")
        self.graph, self.symbols, self.probed = onnx.GraphProto(name="view"), {}, {}
        for index, operand in enumerate(case.inputs):
            if operand is not None:
                self.add_operand(f"{self.prefix}x{index}", operand)
        self.graph.node.append(case.node(self.prefix))
        self.results = dict(zip(self.graph.node[-1].output, results, strict=True))

    def is_vague(self, factor=1.0):
        return self.random.random() < self.vagueness * factor

    def symbol(self, size):
        name = f"{self.prefix}n{len(self.symbols)}"
        self.symbols[name] = size
        return name

    def dims(self, shape):
        if self.is_vague(0.1):
            return None
        return [self.symbol(n) if self.is_vague() else n for n in shape]

    def constant(self, values):
        name = f"{self.prefix}c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def add(self, op, inputs, output, **attributes):
        self.graph.node.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def add_operand(self, name, x):
        if isinstance(x, list | Wrapped):
            # What a model's input declares of the tensors in a container is not relied on.
            op, items = ("SequenceConstruct", x) if isinstance(x, list) else ("Optional", [x.value])
            for index, item in enumerate(items):
                self.add_operand(f"{name}_{index}", item)
            self.add(op, [f"{name}_{index}" for index in range(len(items))], name)
        elif is_argument(x) and x.dtype == np.int64 and self.is_vague(0.5):
            self.add_computed(name, x)
        elif is_argument(x) and not self.is_vague(0.3):
            self.graph.initializer.append(numpy_helper.from_array(x, name))
        else:
            self.graph.input.append(helper.make_value_info(name, type_of(x, self.dims(x.shape))))
            if self.vagueness and x.ndim and not x.size:
                self.add_probe(name, x)

    def add_computed(self, name, x):
        """Computes integers from the sizes of another input."""
        numbers = x.ravel().tolist()
        sizes = [self.random.randint(0, 3) * (abs(n) < 99) for n in numbers]
        factors = [self.random.choice([-1, 0, 1, 1, 1]) for _ in numbers]
        for i, number in enumerate(numbers):
            if 0 <= number < 99 and self.random.random() < 0.6:
                sizes[i], factors[i] = number, 1
        rests = [n - size * factor for n, size, factor in zip(numbers, sizes, factors, strict=True)]
        dims = [self.symbol(size) for size in sizes]
        self.graph.input.append(helper.make_tensor_value_info(name + "s", TensorProto.FLOAT, dims))
        value = self.add("Shape", [name + "s"], name + "a")
        value = self.add("Mul", [value, self.constant(factors)], name + "b")
        value = self.add("Add", [value, self.constant(rests)], name + "c")
        self.add(
            "Reshape",
            [value, self.constant(x.shape)] if x.size else [value, self.constant([-1])],
            name,
        )

    def add_probe(self, name, x):
        """A first element has the size 1 on each axis that Tenon holds to be positive."""
        starts, ends = [0] * x.ndim, [1] * x.ndim
        if self.case.opsets()[0][1] < 10:
            self.add("Slice", [name], name + "p", starts=starts, ends=ends)
        else:
            self.add("Slice", [name, self.constant(starts), self.constant(ends)], name + "p")
        self.probed[name + "p"] = [(x.dtype, np.minimum(x.shape, 1).tolist())]

    def check(self, types, tally):
        for name, tensors in (self.results | self.probed).items():
            inferred = types.get(name, onnx.TypeProto())
            while (kind := inferred.WhichOneof("value")) in ("sequence_type", "optional_type"):
                inferred = getattr(inferred, kind).elem_type
            for dtype, shape in tensors:
                # A probe says nothing of how well the operator itself is inferred.
                counts = tally if name in self.results else Tally(mismatches=tally.mismatches)
                counts.add(helper.make_value_info(name, inferred), shape, self.symbols)
                if dtype is not None and inferred.tensor_type.elem_type not in (
                    0,
                    helper.np_dtype_to_tensor_dtype(dtype),
                ):
                    tally.mismatches.append(f"{name} holds {dtype}")

    def may_be_refused(self):
        """Whether the node is a fault, although the runtime's kernel took its operands."""
        case = self.case
        is_empty = any(isinstance(x, np.ndarray) and not x.size for x in case.inputs)
        # Kernels check little of an empty operand, and LSTM reads past the ends of its weights.
        if case.is_bent and (is_empty or case.schema[1] == "LSTM"):
            return True
        if case.is_bent and has_short_bias(case):
            return True
        model = model_of(self.graph, self.case.opsets())
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, self.results))
        try:
            session(model)
        except Exception:  # Its errors share no base class.
            return True
        return False

    def __str__(self):
        tensors = [value.type for value in self.graph.input if value.type.HasField("tensor_type")]
        return f"{self.case} as {list(map(helper.printable_type, tensors))}"


def has_short_bias(case):
    """The runtime adds whatever lies past the end of it."""
    if case.schema[:2] not in (("", "Conv"), ("", "ConvTranspose")) or len(case.inputs) < 3:
        return False
    _, weights, bias = case.inputs
    if case.schema[1] == "Conv":
        return bias.size < weights.shape[0]
    return bias.size < weights.shape[1] * case.attributes.get("group", 1)


def infer(views, folder):
    """The types by name, and the complaint about each view that Tenon finds fault with."""
    complaints, source, target = {}, folder / "in.onnx", folder / "out.onnx"
    while True:
        anchor = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
        graph = helper.make_graph([], "all", [anchor], [anchor])
        for view in views:
            if view.prefix not in complaints:
                graph.MergeFrom(view.graph)
        onnx.save(model_of(graph, views[0].case.opsets()), source)
        run = tenon("opt", source, "-o", target, "--passes=infer-shapes", status=None)
        found = {
            named[0]: message
            for message in re.split(r"(?m)^(?=.*\b(?:error|warning): )", run.stderr)
            if (named := re.search(r"v\d+_", message))
        }
        complaints |= found
        if run.returncode == 0:
            return {v.name: v.type for v in onnx.load(target).graph.value_info}, complaints
        assert found, run.stderr


def disagreements(ran, folder, native):
    """A tally for each version of an operator, from cases and what the runtime gave for them.

    The rule of a `native` operator may refuse what the runtime does once it sees the shapes.
    """
    groups, tallies = defaultdict(list), defaultdict(Tally)
    for number, ((case, results), vagueness) in enumerate(itertools.product(ran, (0, 0.5, 1))):
        groups[case.opsets()].append(View(case, results, number, vagueness))
    for group in groups.values():
        for start in range(0, len(group), CASES_IN_A_MODEL):
            views = group[start : start + CASES_IN_A_MODEL]
            types, complaints = infer(views, folder)
            for view in views:
                tally = tallies[view.case.schema]
                known = len(tally.mismatches)
                if view.prefix not in complaints:
                    view.check(types, tally)
                elif not (view.case.schema[1] in native and view.may_be_refused()):
                    tally.mismatches.append(complaints[view.prefix])
                tally.mismatches[known:] = [f"{view}: {m}" for m in tally.mismatches[known:]]
    return tallies
