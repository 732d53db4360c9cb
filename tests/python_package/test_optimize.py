"""`optimize` and `verify`: their inputs, options, results and diagnostics."""

import inspect
import logging
import os
import pickle
import runpy
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support import (
    BUILD,
    ENCODER,
    FAULTY_PASSES,
    INVALID,
    ROOT,
    names,
    operators,
    parse,
    run,
    sizes,
)

import tenon

FEED = {
    "x": np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4),
    "normalize": np.array(True),
}
OVERRIDABLE = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}>
    { n = Exp(w) y = Add(x, n) }"""


@pytest.fixture
def encoder():
    return onnx.parser.parse_model(ENCODER.read_text())


def test_a_proto_gives_a_new_smaller_proto_with_the_same_results(encoder):
    before = encoder.SerializeToString()
    result = tenon.optimize(encoder)
    assert encoder.SerializeToString() == before
    assert len(result.graph.node) < len(encoder.graph.node)
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(run(result, FEED)["y"], run(encoder, FEED)["y"], rtol=1e-5)


def test_every_kind_of_input_gives_what_the_command_does(encoder, tmp_path):
    source, written, commands = (tmp_path / f"{name}.onnx" for name in "abc")
    onnx.save(encoder, source)
    subprocess.run([BUILD / "bin/tenon", "opt", source, "-q", "-o", commands], check=True)
    expected = commands.read_bytes()
    data = source.read_bytes()
    for given in (data, bytearray(data), memoryview(data)):
        assert tenon.optimize(given) == expected
    for given in (source, str(source), encoder):
        assert tenon.optimize(given) == onnx.load_from_string(expected)
    for given in (source, data, encoder):
        assert tenon.optimize(given, output=written) is None
        assert written.read_bytes() == expected
        written.unlink()
        assert tenon.verify(given) is None


def test_the_extension_picks_the_format_and_memory_is_always_onnx(tmp_path):
    tenon.optimize(ENCODER, output=tmp_path / "model.tir")
    assert operators(tenon.optimize(tmp_path / "model.tir")) == operators(tenon.optimize(ENCODER))
    assert onnx.load_from_string(tenon.optimize(ENCODER.read_bytes())).graph.name == "encoder"


@pytest.mark.parametrize(
    "name", ["-", "--quiet", "é 模型.onnx", os.fsdecode(b"\xff.onnx"), "[a,b]"]
)
def test_any_file_name_is_a_file(encoder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tenon.optimize(encoder, output=name, passes="none")
    assert os.listdir() == [name]
    assert tenon.optimize(name, passes="none") == tenon.optimize(encoder, passes="none")


def test_passes_and_skip():
    model = parse(
        "g (float[2] x) => (float[2] y) { dead = Exp(x) a = Abs(x) b = Abs(x) y = Add(a, b) }"
    )
    assert operators(tenon.optimize(model, passes=[])) == ["Exp", "Abs", "Abs", "Add"]
    assert operators(tenon.optimize(model, passes="dce")) == ["Abs", "Abs", "Add"]
    assert operators(tenon.optimize(model, passes=["dce", "cse"])) == ["Abs", "Add"]
    for skip in ("cse", ["cse"]):
        assert operators(tenon.optimize(model, passes="dce,cse", skip=skip)) == [
            "Abs",
            "Abs",
            "Add",
        ]


def test_interface_options(encoder):
    shaped = tenon.optimize(encoder, input_shapes={"x": [np.int64(2), "time", 4]})
    assert sizes(shaped.graph.input[0]) == [2, "time", 4]
    assert sizes(shaped.graph.output[0]) == [2, "time", 2, 2]
    free = tenon.optimize(encoder, input_shapes={"x": (None, 3, 4)})
    assert free.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 0
    assert names(tenon.optimize(encoder, keep_outputs=["hidden"]).graph.output) == ["hidden"]
    assert tenon.optimize(encoder, opset=20).opset_import[0].version == 20


def test_freeze_initializers_and_the_note_that_suggests_it(caplog):
    with caplog.at_level(logging.INFO, "tenon"):
        assert names(tenon.optimize(parse(OVERRIDABLE)).graph.input) == ["x", "w"]
    assert "use freeze_initializers" in caplog.text
    frozen = tenon.optimize(parse(OVERRIDABLE), freeze_initializers=True)
    assert (names(frozen.graph.input), len(frozen.graph.node)) == (["x"], 1)


def test_assume_and_the_note_that_suggests_it(caplog):
    model = parse("""g (float[n] a, float[n] b) => (int64 y)
        { p = Size(a) q = Size(b) y = Sub(p, q) }""")
    with caplog.at_level(logging.INFO, "tenon"):
        assert "Sub" in operators(tenon.optimize(model))
    assert "use assume='axis-names'" in caplog.text
    for claims in ("axis-names", ["axis-names", "declared-shapes"]):
        assert "Sub" not in operators(tenon.optimize(model, assume=claims))


def test_a_wrong_output_shape_is_a_warning_and_does_not_verify():
    model = parse("g (float[2] x) => (float[3] y) { y = Neg(x) }")
    with pytest.warns(tenon.TenonWarning, match="now declared as f32.2."):
        tenon.optimize(model)
    with pytest.raises(tenon.ModelError):
        tenon.verify(model)


def test_fold_budget():
    model = parse("""g () => (int64[?] y) <int64 a = {0}, int64 b = {100000}, int64 c = {1}>
        { y = Range(a, b, c) }""")
    assert "Range" in operators(tenon.optimize(model))
    for budget in (10**6, "1M", "unlimited"):
        assert "Range" not in operators(tenon.optimize(model, fold_budget=budget))


def test_threads_leave_the_result_as_it_is(encoder):
    assert tenon.optimize(encoder, threads=0) == tenon.optimize(encoder)


def test_external_data(tmp_path):
    model = parse("g (float[1024] x) => (float[1024] y) { y = Add(x, w) }")
    weight = np.arange(1024, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    path = tmp_path / "model.onnx"
    tenon.optimize(model, output=path, external_data="always")
    assert (tmp_path / "model.onnx.data").read_bytes() == weight.tobytes()
    assert tenon.optimize(path).graph.initializer[0].raw_data == weight.tobytes()
    with pytest.raises(tenon.ModelError, match=r"data file .* cannot be found"):
        tenon.optimize(onnx.load(path, load_external_data=False))


def test_an_invalid_model_raises_its_diagnostic():
    for call in (tenon.verify, tenon.optimize):
        with pytest.raises(tenon.ModelError) as caught:
            call(INVALID)
        diagnostic = caught.value.diagnostic
        assert (diagnostic.severity, diagnostic.pass_name) == ("error", "")
        assert "Concat" in diagnostic.snippet and "rank" in diagnostic.message
        assert f"[{diagnostic.code}]" in str(caught.value)


def test_a_faulty_pass_is_named_and_the_exception_pickles(encoder, tmp_path):
    output = tmp_path / "model.onnx"
    output.write_text("old")
    with pytest.raises(tenon.PassError) as caught:
        tenon.optimize(encoder, output=output, passes="drop-block-result", plugins=[FAULTY_PASSES])
    assert output.read_text() == "old"
    diagnostic = caught.value.diagnostic
    assert (diagnostic.code, diagnostic.pass_name) == ("block-result-count", "drop-block-result")
    assert "maybe_normalize" in diagnostic.location
    assert diagnostic.cpp_file.endswith("faulty_passes.cc") and diagnostic.cpp_line > 0
    assert any("back as it was" in note for note in diagnostic.notes)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is tenon.PassError
    assert (copy.diagnostics, str(copy)) == (caught.value.diagnostics, str(caught.value))


def test_a_plugin_lasts_for_one_call(encoder):
    tenon.optimize(encoder, passes="erf-to-tanh", plugins=FAULTY_PASSES)
    with pytest.raises(tenon.UsageError, match="erf-to-tanh"):
        tenon.optimize(encoder, passes="erf-to-tanh")


def test_check_names_the_rule_that_changed_the_results(encoder):
    faulty = {"passes": "erf-to-tanh", "plugins": FAULTY_PASSES, "check": True}
    tenon.optimize(encoder, check=True)
    for inputs in ((), FEED, [FEED, FEED]):
        with pytest.raises(tenon.PassError) as caught:
            tenon.optimize(encoder, check_inputs=inputs, **faulty)
        assert caught.value.diagnostic.code == "numeric-mismatch"
        assert caught.value.diagnostic.rule == "erf-to-tanh"
    assert "Tanh" in operators(tenon.optimize(encoder, atol=10, rtol=1, **faulty))
    with pytest.raises(tenon.ModelError, match="check_inputs"):
        tenon.optimize(encoder, check=True, check_inputs={"x": np.zeros(5)})


def test_check_names_a_faulty_rule_of_conversion():
    model = parse("g (float[2,4,3] x) => (float[2,4,3] y) { y = Softmax<axis=1>(x) }")
    assert tenon.optimize(model, opset=12, check=True).opset_import[0].version == 12
    with pytest.raises(tenon.PassError) as caught:
        tenon.optimize(model, opset=12, check=True, plugins=FAULTY_PASSES)
    assert caught.value.diagnostic.rule == "softmax-last-axis"


def test_a_warning_points_at_the_caller_and_pickles(encoder, tmp_path, capfd):
    with pytest.warns(tenon.TenonWarning, match="drop-block-result") as caught:
        result = tenon.optimize(
            encoder,
            passes="drop-block-result,default",
            plugins=FAULTY_PASSES,
            on_failure="skip",
            report=tmp_path / "report.html",
        )
    assert result == tenon.optimize(encoder)
    assert caught[0].filename == __file__
    assert pickle.loads(pickle.dumps(caught[0].message)).diagnostic.severity == "warning"
    assert "drop-block-result" in (tmp_path / "report.html").read_text()
    assert capfd.readouterr() == ("", "")


def test_what_writing_drops_is_a_warning_in_memory_too(encoder):
    encoder.training_info.add().algorithm.node.add(op_type="Neg", input=["gone"], output=["n"])
    with pytest.warns(tenon.TenonWarning, match="training-info-dropped"):
        tenon.optimize(encoder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": "dcee"}, "dce"),
        ({"skip": "no-such-rule"}, "no-such-rule"),
        ({"skip": [""]}, "skip cannot be an empty string"),
        ({"passes": "dce\0"}, "null character"),
        ({"input_shapes": {"z": [1]}}, "^input_shapes: .*'z'"),
        ({"keep_outputs": "z"}, "^keep_outputs: .*'z'"),
        ({"opset": 999}, "^opset: .*999"),
        ({"threads": -1}, "^threads"),
        ({"fold_budget": -1}, "^fold_budget takes"),
        ({"external_data": "yes"}, "external_data is one of"),
        ({"external_data": "always"}, "needs an output path"),
        ({"on_failure": "go"}, "on_failure is one of"),
        ({"rtol": 0.1}, "need check=True"),
        ({"check": True, "atol": -1}, "^rtol and atol"),
        ({"plugins": ["missing.so"]}, "cannot load the plugin"),
    ],
)
def test_a_wrong_argument_is_a_value_error_in_pythons_terms(encoder, options, message):
    with pytest.raises(tenon.UsageError, match=message) as caught:
        tenon.optimize(encoder, **options)
    assert isinstance(caught.value, ValueError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_what_is_no_model(encoder, tmp_path):
    with pytest.raises(FileNotFoundError):
        tenon.verify(tmp_path / "missing.onnx")
    with pytest.raises(TypeError, match="not GraphProto"):
        tenon.optimize(encoder.graph)
    with pytest.raises(TypeError, match="input_shapes maps"):
        tenon.optimize(encoder, input_shapes=["x:1,2,4"])
    for bad in (b"", onnx.ModelProto(), encoder.SerializeToString()[:200], tmp_path):
        with pytest.raises(tenon.ModelError):
            tenon.optimize(bad)
    with pytest.raises(tenon.ModelError, match="missing"):
        tenon.optimize(encoder, output=tmp_path / "missing" / "model.onnx")


def test_a_name_that_is_not_utf8_reaches_the_diagnostic():
    model = parse("g (float[2] x, int64[2] i) => (float[2] y) { [NAME] y = Add(x, i) }")
    with pytest.raises(tenon.ModelError, match=r"N.*AE"):
        tenon.verify(model.SerializeToString().replace(b"NAME", b"N\xffAE"))


def test_threads_do_not_disturb_each_other(encoder):
    data = encoder.SerializeToString()
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        assert set(pool.map(tenon.optimize, [data] * 32)) == {tenon.optimize(data)}


def test_the_overloads_list_the_options_that_there_are():
    for function, module, own in (
        (tenon.optimize, tenon._optimize, {"model", "output"}),
        (tenon.from_torch, tenon._from_torch, {"module", "example_inputs", "output"}),
    ):
        assert set(inspect.signature(function).parameters) - own == {
            *module.Options.__annotations__
        }


def test_the_example_of_the_manual(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(encoder, "model.onnx")
    onnx.save(onnx.parser.parse_model(INVALID.read_text()), "broken.onnx")
    runpy.run_path(ROOT / "examples/python/optimize_model.py")
    assert sizes(onnx.load("small.onnx").graph.input[0]) == ["batch", "seq", 4]
    assert "rank" in capsys.readouterr().out


def test_no_output_replaces_a_file_of_the_call(encoder, tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    encoder.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512), "large"))
    onnx.save(encoder, path, save_as_external_data=True, location=data.name)
    before = path.read_bytes(), data.read_bytes()
    out = tmp_path / "out.onnx"
    for outputs in ({"report": path}, {"output": data}, {"output": out, "report": out}):
        with pytest.raises(tenon.ModelError, match="would overwrite"):
            tenon.optimize(path, **outputs)
    assert (path.read_bytes(), data.read_bytes()) == before
