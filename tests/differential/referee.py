"""Runs a graph under ONNX Runtime, and judges another against it.

The inputs have ordinary values, special values, and sizes of 0 and 1. Floats must agree within 64
roundings, or 8 with float16. A larger difference is excused in two cases. One is that random
rounding errors move the original a quarter as far. The other is that a second referee, such as
ONNX's reference implementation, finds no difference.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from builder import F16, F32, F64, FLOATS, Array, Builder, Value, describe
from parts import Parts, make_model
from roundings import ROUNDING, rounded_at_every_node, widened, with_noise

ort.set_default_logger_severity(4)

Feed = dict[str, Array]

# A difference of this many roundings needs no explanation.
SLACK = {F16: 8, F32: 64, F64: 64}


def session(
    model: onnx.ModelProto, optimize: bool = False, reuse: bool = True
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.enable_mem_reuse = reuse
    return ort.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def node_by_node(model: onnx.ModelProto, feed: Feed) -> list[Array]:
    return list(session(rounded_at_every_node(model)).run(None, feed))


class ConvTranspose(OpRun):
    """The reference's own fails on groups."""

    def _run(self, *operands: Array, **_: object) -> tuple[Array, ...]:
        node = self.onnx_node
        given = map(numpy_helper.from_array, operands, node.input)
        result = helper.make_empty_tensor_value_info(node.output[0])
        graph = helper.make_graph([node], "layer", [], [result], list(given))
        return tuple(session(make_model(graph, 17)).run(None, {}))


def by_reference(model: onnx.ModelProto, feed: Feed) -> list[Array]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [
            np.asarray(result)
            for result in ReferenceEvaluator(model, new_ops=[ConvTranspose]).run(None, feed)
        ]


def draw(g: Builder, value: Value, shape: list[int], special: bool) -> Array:
    if value.name in g.choices:
        return np.asarray(g.numbers.choice(g.choices[value.name], shape), value.dtype)
    if value.dtype == "bool":
        return np.asarray(g.numbers.random(shape) < 0.5)
    data = np.asarray(g.numbers.normal(0, 2, shape))
    if value.dtype in FLOATS:
        large = 300 if value.dtype == F16 else 1e4
        odd = np.array([0.0, -0.0, 1, -1, 100, -100, large, np.inf, -np.inf, np.nan], value.dtype)
    else:
        data = np.round(data * 3).astype(np.int64)
        odd = np.array([0, 1, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max], value.dtype)
    data = np.asarray(data).astype(value.dtype)
    if special:
        data = np.where(g.numbers.random(shape) < 0.15, g.numbers.choice(odd, shape), data)
    return np.asarray(data)


def make_feeds(g: Builder) -> list[Feed]:
    """Ordinary inputs, some with special values, and some with empty and unit sizes."""
    feeds = []
    for sizes, special in (((2, 3, 5), False), ((1, 2, 4), True), ((0, 0, 1), False)):
        symbols = {g.prefix + name: g.one_of(*sizes) for name in "nm"}
        feed = {}
        for value in g.inputs:
            shape = [symbols[size] if isinstance(size, str) else size for size in value.dims]
            feed[value.name] = draw(g, value, shape, special)
        feeds.append(feed)
    return feeds


def tie(
    model: onnx.ModelProto,
    g: Builder,
    feed: Feed,
    run: Callable[[onnx.ModelProto, Feed], Sequence[Array]],
) -> Feed:
    """The feed, with each tied input that the model reads set to what its value comes to."""
    read = {name for node in model.graph.node for name in node.input}
    ties = {name: value for name, value in g.ties.items() if name in read}
    if not ties:
        return feed
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(map(describe, ties.values()))
    untied = {name: np.zeros([1] * value.rank, value.dtype) for name, value in ties.items()}
    return feed | dict(zip(ties, run(probe, feed | untied)[-len(ties) :], strict=True))


def distance(a: Array, b: Array) -> Array:
    """Elementwise: 0 for the same NaN or infinity, and infinite where only one is such."""
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    gap = np.where(np.isnan(gap), np.inf, np.maximum(gap, 0 if a.dtype.kind == "f" else 1))
    return np.where((a == b) | ((a != a) & (b != b)), 0, gap)


def differing_bits(a: Array, b: Array) -> Array:
    """Elementwise. All NaNs count as one."""
    signs = (np.signbit(a) != np.signbit(b)) & (a == a) if a.dtype.kind == "f" else False
    return np.asarray((distance(a, b) > 0) | signs)


@dataclass
class Verdict:
    problem: str = ""
    # Some element differed by more than the slack, but no more than rounding moves it.
    ill_conditioned: bool = False
    # ONNX Runtime shows a difference, and the second referee does not.
    runtime_alone: bool = False


class Referee:
    """Holds what the original gives. Feeds on which it fails are dropped."""

    NOISY_RUNS = 24

    def __init__(self, model: onnx.ModelProto, g: Builder) -> None:
        self.model = model
        self.g = g
        self.coarsest = F16 if F16 in g.dtypes.values() else F32
        self.cases: list[tuple[Feed, list[Array]]] = []
        onnx.checker.check_model(model, full_check=True)
        original = session(model)
        for drawn in make_feeds(g):
            try:
                feed = tie(model, g, drawn, lambda probe, given: session(probe).run(None, given))
                self.cases.append((feed, original.run(None, feed)))
            except Exception:  # its errors share no base class
                continue

    def judge(
        self, optimized: onnx.ModelProto, exact: bool = False, opt_in: bool = False
    ) -> Verdict:
        """With `exact`, bit for bit. With `opt_in`, the user has accepted the runtime's kernels."""
        verdict = Verdict()
        try:
            onnx.checker.check_model(optimized, full_check=True)
            results = self.run_all(optimized, verdict)
        except Exception as error:
            return Verdict("invalid: " + " ".join(str(error).split())[:300])
        for (feed, wanted), gotten in zip(self.cases, results, strict=True):
            for index, (want, got) in enumerate(zip(wanted, gotten, strict=True)):
                problem = self.compare(feed, index, want, got, exact, verdict)
                if not problem:
                    continue
                # On ordinary numbers, what the runtime gives is the result, whoever is at fault.
                is_odd = self.coarsest == F16 or not all(
                    np.isfinite(a).all() for a in (*feed.values(), want)
                )
                is_slight = exact and not self.compare(feed, index, want, got, False, verdict)
                if not (is_odd or is_slight or opt_in) or not self.agree_by_definition(
                    optimized, feed, index, exact
                ):
                    return Verdict(problem)
                verdict.runtime_alone = True
        if not exact and not opt_in:
            verdict.problem = self.judge_with_optimizer(optimized, results, verdict)
        return verdict

    def run_all(
        self, model: onnx.ModelProto, verdict: Verdict, optimize: bool = False
    ) -> list[list[Array]]:
        runner = session(model, optimize)
        try:
            return [runner.run(None, feed) for feed, _ in self.cases]
        except Exception as error:
            # The runtime plans memory for its own casts of float16 inputs by their axes' names.
            if "InsertedPrecisionFreeCast" not in str(error):
                raise
        verdict.runtime_alone = True
        runner = session(model, optimize, reuse=False)
        return [runner.run(None, feed) for feed, _ in self.cases]

    def judge_with_optimizer(
        self, optimized: onnx.ModelProto, results: list[list[Array]], verdict: Verdict
    ) -> str:
        """What the runtime's own optimizer gets wrong in the result, and not in the original."""

        def faults(model: onnx.ModelProto, wanted: list[list[Array]]) -> list[str]:
            try:
                runs = zip(
                    self.cases, wanted, self.run_all(model, verdict, optimize=True), strict=True
                )
                return [
                    self.compare(feed, index, want, got, False, verdict, steps_jump=True)
                    for (feed, _), wants, gots in runs
                    for index, (want, got) in enumerate(zip(wants, gots, strict=True))
                ]
            except Exception as error:
                return [" ".join(str(error).split())[:300]]

        problem = next(filter(None, faults(optimized, results)), "")
        if not problem or any(faults(self.model, [wanted for _, wanted in self.cases])):
            return ""
        return "with the runtime's optimizer: " + problem

    def agree_by_definition(
        self, optimized: onnx.ModelProto, drawn: Feed, index: int, exact: bool
    ) -> bool:
        """Whether a second referee finds no difference in that output."""
        output = [self.model.graph.output[index].name]
        for run in (node_by_node, by_reference):
            try:
                before, after = (
                    Parts(model).like(self.model.graph, output) for model in (self.model, optimized)
                )
                feed = tie(before, self.g, drawn, run)
                want, got = run(before, feed)[0], run(after, feed)[0]
                if not self.compare(feed, index, want, got, exact, Verdict()):
                    return True
            except Exception:  # the reference lacks some operators, and fails in many ways
                continue
        return False

    def compare(
        self,
        feed: Feed,
        index: int,
        want: Array,
        got: Array,
        exact: bool,
        verdict: Verdict,
        steps_jump: bool = False,
    ) -> str:
        """`steps_jump` is for the runtime's optimizer, which rounds otherwise before a step too."""
        name = self.model.graph.output[index].name
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            return f"{name}: {want.dtype}{want.shape} became {got.dtype}{got.shape}"
        if exact:
            wrong = differing_bits(want, got)
        elif name in self.g.strict:
            wrong = (distance(want, got) > 0) & (not steps_jump)
        else:
            excess = distance(want, got) - self.slack(want)
            wrong = excess > 0
            if wrong.any():
                wrong = excess > 4 * self.sensitivity(feed, index, want)
                verdict.ill_conditioned |= not wrong.any()
        return f"{name}: {want[wrong][:4]} became {got[wrong][:4]}" if wrong.any() else ""

    def slack(self, want: Array) -> Array:
        if want.dtype.kind != "f":
            return np.zeros(want.shape)
        size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
        floor = min(1.0, size.max(initial=0))
        return np.asarray(SLACK[self.coarsest] * ROUNDING[self.coarsest] * (size + floor))

    def sensitivity(self, feed: Feed, index: int, want: Array) -> Array:
        """How far each element of an output of the original moves under other roundings."""
        noisy = session(with_noise(self.model, self.g.dtypes))
        runs = [noisy.run(None, feed)[index] for _ in range(self.NOISY_RUNS)]
        if self.coarsest == F16:
            wide = {name: a.astype(F32) if a.dtype == F16 else a for name, a in feed.items()}
            with np.errstate(over="ignore"):
                runs.append(session(widened(self.model)).run(None, wide)[index].astype(want.dtype))
        return np.asarray(np.max([distance(want, run) for run in runs], axis=0))
