"""Runs nodes in ONNX Runtime, in a process of their own: some bent ones crash or hang it."""

import faulthandler
import multiprocessing
import os
import signal

import numpy as np
import onnxruntime as ort
from onnx import helper

from .cases import model_of, type_of
from .makers import Wrapped

SECONDS_FOR_A_CASE = 2

ort.set_default_logger_severity(4)


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    providers = ["CPUExecutionProvider"]
    return ort.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )


def run(case):
    """For each output, the element type and shape of each tensor in it."""
    # With no shapes given, the kernel decides, and not the runtime's copy of ONNX's inference.
    operands = {f"x{i}": x for i, x in enumerate(case.inputs) if x is not None}
    inputs = [helper.make_value_info(name, type_of(x)) for name, x in operands.items()]
    node = case.node()
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = model_of(helper.make_graph([node], "case", inputs, outputs), case.opsets())
    feed = {name: x.value if isinstance(x, Wrapped) else x for name, x in operands.items()}
    return [
        [
            (x.dtype, x.shape)
            for x in (y if isinstance(y, list) else [y])
            if isinstance(x, np.ndarray)
        ]
        for y in session(model).run(None, feed)
    ]


def serve(cases, pipe):
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for case in cases:
        signal.alarm(SECONDS_FOR_A_CASE)
        try:
            pipe.send(run(case))
        except Exception:  # Its errors share no base class.
            pipe.send(None)


def run_all(cases):
    """What `run` gives for each case; None where the runtime fails."""
    results, context = [], multiprocessing.get_context("fork")
    while len(results) < len(cases):
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=serve, args=(cases[len(results) :], writer))
        worker.start()
        writer.close()
        try:
            while len(results) < len(cases):
                results.append(reader.recv())
        except EOFError:
            results.append(None)
        worker.join()
    return results
