"""No run destroys a file: not by its outputs' names, another run, or an input that changes."""

import fcntl
import os
import re
import select
import subprocess

import numpy as np
import onnx
import onnx.numpy_helper
import pytest

import limits
import safetensors_file
from command import TENON, subcommand_flags, tenon

SIZE = 512


def write_model(path, value, count=2, size=SIZE, external=True):
    """A chain of nodes over weights that all hold `value`."""
    limits.write_large_model(path, count, size)
    path.with_suffix(".bin").write_bytes(np.full(count * size, value, np.float32).tobytes())
    model = onnx.load(path)
    path.with_suffix(".bin").unlink()
    model.doc_string = str(value)
    onnx.save(model, path, save_as_external_data=external, location=path.name + ".data")


def value_in(path):
    """What all weights hold, which must be what the model itself says."""
    model = onnx.load(path)
    for weight in model.graph.initializer:
        assert (onnx.numpy_helper.to_array(weight) == int(model.doc_string)).all()
    return int(model.doc_string)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def shell(command, status=0):
    run = subprocess.run(
        ["sh", "-c", f'tenon() {{ "$0" "$@"; }}; {command}', TENON], capture_output=True, text=True
    )
    assert run.returncode == status, run.stderr
    return run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "m.onnx", 1)
    write_model(tmp_path / "other.onnx", 2)
    return tmp_path


def assert_refused(folder, command):
    before = contents(folder)
    assert "would overwrite" in shell(f"tenon {command}", status=1).stderr
    assert contents(folder) == before


OUTPUTS = ["opt {} -o out.onnx --report", "opt {} -o out.onnx --trace"]
OUTPUTS += ["opt {} -o out.onnx --reproducer", "print {} -o", "opt {} -o", "reduce {} -o"]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_output_replaces_the_inputs_data(folder, output, link):
    if link:
        link("m.onnx.data", "alias")
    name = "alias" if link else f"../{folder.name}/./m.onnx.data"
    assert_refused(folder, f"{output.format('m.onnx')} {name}")


@pytest.mark.parametrize("output", OUTPUTS[:4])
def test_only_the_model_replaces_the_model(folder, output):
    os.link("m.onnx", "alias")
    assert_refused(folder, f"{output.format('m.onnx')} alias")


@pytest.mark.parametrize(
    "command",
    [
        "opt linear.ir --weights w.safetensors -o w.safetensors",
        "opt linear.ir --passes 'torch-bind-weights{file=w.safetensors}' -o w.safetensors",
        "opt m.onnx -o out.onnx --check --inputs v0=x.npy --report x.npy",
        "opt m.onnx -o x.npy --check --runtime x.npy",
        "reduce m.onnx -o x.npy --test ./x.npy",
        "opt m.onnx -o out.onnx --load-plugin plugin.so --trace plugin.so",
        "opt text.onnxtxt -o out.onnx --trace m.onnx.data",
    ],
)
def test_no_output_replaces_any_other_input(folder, command):
    (folder / "linear.ir").write_text(limits.LINEAR)
    safetensors_file.save(folder / "w.safetensors", {"weight": np.ones((3, 2), np.float32)}, {})
    np.save("x.npy", np.ones(SIZE, np.float32))
    (folder / "plugin.so").write_text("not loaded")
    (folder / "text.onnxtxt").write_text(
        limits.HEADER + 'g () => (float[2] w) <float[2] w = ["location": "m.onnx.data"]> {}'
    )
    assert_refused(folder, command)


def test_the_data_of_a_model_that_does_not_load_is_kept(folder):
    (folder / "m.onnx.data").write_bytes(b"too short")
    assert_refused(folder, "opt m.onnx -o out.onnx --trace m.onnx.data")


@pytest.mark.parametrize(
    "outputs",
    [
        "-o new.onnx --report ./new.onnx",
        "-o new.onnx --report new.html --trace new.html",
        "-o new.onnx --trace dangling",
        "-o new.onnx --trace new.onnx.data",
        "-o new.onnx --report new.onnx.1.data",
        "-o other.onnx --report alias",
        "-o - --report /dev/stdout",
    ],
)
def test_no_output_replaces_another(folder, outputs):
    os.symlink("new.onnx", "dangling")
    os.link("other.onnx.data", "alias")
    assert_refused(folder, f"opt m.onnx {outputs}")


@pytest.mark.parametrize(
    "command",
    [
        "print m.onnx >> m.onnx",
        "verify m.onnx >> m.onnx.data",
        "diff m.onnx other.onnx >> other.onnx.data",
        "test m.onnx >> m.onnx",
        "opt m.onnx -o - 1<> m.onnx",
        "opt m.onnx -o /dev/stdout >> m.onnx",
        "opt - -o out.onnx --trace m.onnx < m.onnx",
        "opt m.onnx -o other.onnx >> other.onnx",
    ],
)
def test_redirected_streams_count(folder, command):
    assert_refused(folder, command)


def test_a_refusal_is_not_written_into_the_input(folder):
    before = contents(folder)
    shell("tenon opt m.onnx -o out.onnx 2>> m.onnx.data", status=1)
    assert contents(folder) == before


def test_what_loses_nothing_is_allowed(folder):
    shell("tenon opt m.onnx -o /dev/null --report /dev/null --trace /dev/null")
    shell("tenon print m.onnx > m.tir 2>&1 && tenon print m.tir -o m.tir")
    shell("tenon opt - -o m.tir < m.tir && tenon opt m.tir -o /dev/stdout > copy.tir")
    assert (folder / "copy.tir").read_bytes() == (folder / "m.tir").read_bytes()
    assert_refused(folder, "print m.tir --elide -o m.tir")
    shell("echo first > log && tenon opt m.onnx -o m.onnx --trace /dev/stderr 2>> log")
    assert re.match(r"(?s)first\n.*traceEvents", (folder / "log").read_text())
    assert value_in("m.onnx") == 1


def test_every_flag_that_takes_a_file_knows_it(folder):
    for name in subcommand_flags():
        inputs = {"passes": "", "diff": "other.onnx other.onnx"}.get(name, "other.onnx")
        for flag in re.findall(r"(--[a-z-]+) \S*(?:FILE|OUT)", tenon(name, "--help").stdout):
            # Standard output collides with an input, and with any other output.
            assert_refused(folder, f"{name} {inputs} {flag} m.onnx >> m.onnx")


@pytest.mark.parametrize(
    "keep",
    [
        "mv out.onnx v1.onnx",
        "cp out.onnx v1.onnx",
        "ln out.onnx v1.onnx",
        "mv out.onnx v1.onnx && ln -s v1.onnx out.onnx",
    ],
)
def test_a_model_that_was_put_aside_keeps_its_weights(folder, keep):
    shell(f"tenon opt m.onnx -o out.onnx && {keep}")
    assert "'out.onnx.1.data'" in tenon("opt", "other.onnx", "-o", "out.onnx").stderr
    assert (value_in("v1.onnx"), value_in("out.onnx")) == (1, 2)

    shell("mkdir fresh && tenon opt other.onnx -o fresh/out.onnx")
    assert (folder / "out.onnx.1.data").read_bytes() == (
        folder / "fresh/out.onnx.data"
    ).read_bytes()
    renamed = onnx.load("fresh/out.onnx", load_external_data=False)
    for weight in renamed.graph.initializer:
        weight.external_data[0].value = "out.onnx.1.data"
    assert renamed == onnx.load("out.onnx", load_external_data=False)

    names = set(contents(folder))
    tenon("opt", "m.onnx", "-o", "out.onnx")
    assert set(contents(folder)) == names
    assert (value_in("v1.onnx"), value_in("out.onnx")) == (1, 1)


def test_a_model_that_shares_the_data_keeps_its_weights(folder):
    edited = onnx.load("m.onnx", load_external_data=False)
    edited.producer_name = "someone who edits models"
    onnx.save(edited, "edited.onnx")
    tenon("opt", "other.onnx", "-o", "m.onnx")
    assert (value_in(folder / "edited.onnx"), value_in(folder / "m.onnx")) == (1, 2)


def test_the_data_of_a_redirected_input_is_kept(folder):
    assert_refused(folder, "opt - -o out.onnx --trace m.onnx.data < m.onnx")


def test_what_a_killed_save_left_is_taken_over(folder):
    model = onnx.load("other.onnx")
    onnx.save(model, "other.onnx", save_as_external_data=True, location="other.onnx.data.interim-1")
    tenon("opt", "m.onnx", "-o", "other.onnx")
    assert set(contents(folder)) == {"m.onnx", "m.onnx.data", "other.onnx", "other.onnx.data"}
    assert value_in("other.onnx") == 1


def test_two_writers_leave_a_matching_pair(folder):
    (folder / "out").mkdir()
    for attempt in range(200):
        if attempt % 2:
            for path in (folder / "out").iterdir():
                path.unlink()
        writers = [
            subprocess.Popen(
                [TENON, "opt", source, "-o", "out/o.onnx", "-q", "--passes", "none"],
                stderr=subprocess.DEVNULL,
            )
            for source in ("m.onnx", "other.onnx")
        ]
        assert [writer.wait() for writer in writers] == [0, 0]
        assert value_in("out/o.onnx") in (1, 2)
        assert set(os.listdir("out")) == {"o.onnx", "o.onnx.data"}


def interrupted(arguments, change):
    """Makes the change while the command waits to print the graph, before its first pass."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    run = subprocess.Popen([TENON, "opt", *arguments, "--print-before", "all"], stderr=writer)
    os.close(writer)
    select.select([reader], [], [])
    shell(change)
    with os.fdopen(reader) as log:
        text = log.read()
    return run.wait(), text


@pytest.mark.parametrize("passes", ["cse", "dce"])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", ["cp {1} {0}", "touch -r {0} {1}; cp -p {1} {0}", ": > {0}"])
def test_an_input_that_changes_stops_the_run(folder, passes, external, change):
    for name, value in (("big.onnx", 3), ("new.onnx", 4)):
        write_model(folder / name, value, count=1000, size=1100, external=external)
    files = [name + ".data" * external for name in ("big.onnx", "new.onnx")]
    names = set(contents(folder))
    status, log = interrupted(
        ["big.onnx", "-o", "m.onnx", "--passes", passes], change.format(*files)
    )
    assert status == 1
    assert f"{files[0]}: the input changed" in log
    assert value_in("m.onnx") == 1
    assert set(contents(folder)) == names


@pytest.mark.parametrize("change", ["mv other.onnx big.onnx; rm big.onnx.data", "chmod 400 big.*"])
def test_an_input_may_be_replaced_or_deleted_meanwhile(folder, change):
    write_model(folder / "big.onnx", 3, count=1000)
    assert interrupted(["big.onnx", "-o", "m.onnx", "--passes", "dce"], change)[0] == 0
    assert value_in("m.onnx") == 3
