"""The package in a process of its own: the command, imports, neighbours, and the GIL."""

import importlib.util
import os
import signal
import subprocess
import sys

import pytest
from support import BUILD, ENCODER, INVALID, parse, python

import tenon
from runtime_faults import CRASHES, HANGS

HAS_TORCH = importlib.util.find_spec("torch") is not None
USE_TENON = f"import tenon; model = tenon.optimize(open({str(ENCODER)!r}, 'rb').read(), check=True)"
USE_ONNX = f"""
import onnx, onnxruntime
other = onnx.parser.parse_model(open({str(ENCODER)!r}).read())
onnx.checker.check_model(other, full_check=True)
onnxruntime.InferenceSession(other.SerializeToString())
"""
USE_TORCH = """
import io, torch
torch.onnx.export(torch.nn.ReLU(), torch.ones(1), io.BytesIO(), dynamo=False)
"""


def test_the_command_is_the_same_as_the_compiled_one(tmp_path):
    for arguments in (
        ["--version"],
        ["print", ENCODER],
        ["verify", INVALID],
        ["opt", "--nonsense"],
    ):
        compiled = subprocess.run([BUILD / "bin/tenon", *arguments], capture_output=True)
        ours = python("-m", "tenon", *arguments, status=compiled.returncode)
        assert (ours.stdout, ours.stderr) == (compiled.stdout, compiled.stderr)
    assert python("-m", "tenon", "--version").stdout.decode() == f"tenon {tenon.__version__}\n"
    checked = python("-m", "tenon", "opt", ENCODER, "-o", tmp_path / "model.onnx", "--check")
    assert b"checked:" in checked.stderr


def test_an_interrupt_ends_the_command_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (
        subprocess.Popen(
            [sys.executable, "-m", "tenon", "verify", tmp_path / "pipe"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as command,
        open(tmp_path / "pipe", "wb"),  # returns once the command reads it
    ):
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == -signal.SIGINT


def test_paths_and_bytes_import_no_other_package(tmp_path):
    python(
        "-c",
        f"""
import sys, tenon
tenon.optimize({str(ENCODER)!r}, output="model.onnx", check=True)
tenon.verify(tenon.optimize(open("model.onnx", "rb").read()))
assert not {{"onnx", "onnxruntime", "numpy", "torch"}} & set(sys.modules)
""",
        cwd=tmp_path,
    )


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "tenon._torch.capture", raising=False)
    with pytest.raises(ModuleNotFoundError, match="torch"):
        tenon.from_torch(abs)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match="output=PATH"):
        tenon.optimize(ENCODER)


def test_the_check_says_what_to_install(monkeypatch):
    def fail(name):
        raise OSError(f"{name}: no such file")

    monkeypatch.setattr(tenon._loader, "load_library", fail)
    with pytest.raises(ImportError, match="install the package onnxruntime"):
        tenon.optimize(ENCODER, check=True)


@pytest.mark.parametrize("tenon_first", [True, False])
@pytest.mark.parametrize("neighbour", [USE_ONNX, USE_TORCH + USE_ONNX], ids=["onnx", "torch"])
def test_it_shares_a_process_in_either_order(neighbour, tenon_first):
    if "torch" in neighbour and not HAS_TORCH:
        pytest.skip("PyTorch is not installed")
    turns = [USE_TENON, neighbour] if tenon_first else [neighbour, USE_TENON]
    python("-c", "\n".join([*turns, *turns, "tenon.verify(other)"]))


@pytest.mark.parametrize("function", ["optimize", "verify"])
def test_other_threads_run_during_the_work(function, tmp_path):
    # The call cannot end before the main thread fills the pipe, for which that needs the GIL.
    os.mkfifo(tmp_path / "pipe")
    python(
        "-c",
        f"""
import concurrent.futures, tenon
with concurrent.futures.ThreadPoolExecutor() as pool:
    call = pool.submit(tenon.{function}, "pipe")
    with open("pipe", "wb") as pipe:
        pipe.write(open({str(ENCODER)!r}, "rb").read())
    call.result()
""",
        cwd=tmp_path,
    )


@pytest.mark.parametrize(
    ("graph", "reason"), [(CRASHES, "crashed"), (HANGS, "seems to hang")], ids=["crash", "hang"]
)
def test_the_check_survives_the_runtime(graph, reason, capfd):
    with pytest.warns(tenon.TenonWarning, match=f"ONNX Runtime {reason}"):
        assert tenon.optimize(parse(graph), check=True, check_timeout=2).graph.node
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_an_input_that_shrinks_under_a_pass_is_an_error(tmp_path):
    # The weights differ only in their middles, so each run of `cse` reads them whole.
    script = """if True:
        import os, threading, time, numpy, onnx, tenon
        from onnx import numpy_helper, parser

        model = parser.parse_model(
            '<ir_version: 8, opset_import: ["" : 17]> g () => (float[?] y) { y = Sum(a, b, c) }'
        )
        for i, name in enumerate("abc"):
            weight = numpy.zeros(2**20, numpy.float32)
            weight[2**19] = i
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
        onnx.save(model, "in.onnx", save_as_external_data=True, location="weights")

        def shrink():
            while "/weights" not in open("/proc/self/maps").read():
                time.sleep(0.01)
            time.sleep(0.1)
            os.truncate("weights", 0)

        threading.Thread(target=shrink, daemon=True).start()
        try:
            tenon.optimize("in.onnx", output="out.onnx", passes=["cse"] * 20_000)
        except tenon.ModelError as error:
            print(error)
    """
    assert b"weights: the input changed" in python("-c", script, cwd=tmp_path).stdout
    assert not (tmp_path / "out.onnx").exists()


def test_the_command_names_a_pass_that_crashes(tmp_path):
    plugin = ["--load-plugin", BUILD / "tests/mistakes.so", "--passes", "dce,recurse,cse"]
    model, bug = tmp_path / "model.tir", tmp_path / "bug.tir"
    model.write_text('tir 1 graph opsets {"" = 17} (%x: f32[2]) { %y = Tanh(%x) return %y }')
    output = ["-o", tmp_path / "out.onnx", "--reproducer", bug]
    done = python("-m", "tenon", "opt", model, *plugin, *output, status=3)
    assert b"pass 'recurse' (2 of 3) crashed" in done.stderr
    assert bug.exists()
