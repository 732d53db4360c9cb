"""--check, --on-failure, --reproducer, --report, diff and reduce, as a user runs them."""

import re
import shutil
import signal
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from command import FAULTY_PASSES, ROOT, TENON, tenon

SOURCE = ROOT / "examples" / "models" / "encoder.onnxtxt"
PLUGIN = ["--load-plugin", FAULTY_PASSES]
WRONG = [*PLUGIN, "--passes", "dce,erf-to-tanh,cse", "--check"]
BROKEN = [
    "drop-block-result",
    "index-past-end",
    "negative-dimension",
    "extra-unsqueeze",
    "use-before-definition",
]
HOSTILE = "</script><b>x"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "encoder.onnx"
    onnx.save(onnx.parser.parse_model(SOURCE.read_text()), path)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def edited(model, path, edit):
    proto = onnx.load(model)
    edit({node.name: node for node in proto.graph.node}, proto.graph)
    onnx.save(proto, path)
    return path


def operators(path):
    return int(re.search(r"(\d+) operator", tenon("verify", path).stdout)[1])


def test_a_right_pipeline_is_checked(model, out):
    assert "checked: 1 output agrees in 3 runs" in tenon("opt", model, "-o", out, "--check").stderr


def test_a_wrong_rule_is_named(model, out):
    message = tenon("opt", model, "-o", out, *WRONG, status=3).stderr
    assert message.startswith("error: pass 'erf-to-tanh' (2 of 3) changed the results")
    assert re.search(r"rule 'erf-to-tanh' of \S*faulty_passes\.cc:\d+", message)
    assert "'gelu_erf'" in message
    assert re.search(r"first value that differs is %curve: .*\n.*absolute .*relative", message)
    assert not out.exists()
    tenon("opt", model, "-o", out, *WRONG, "--rtol", "0.5", "--atol", "0.5")


def test_skipping_finishes_the_job(model, out):
    passes = ["--passes", "erf-to-tanh,extra-unsqueeze,cse", "--on-failure", "skip"]
    message = tenon("opt", model, "-o", out, *PLUGIN, *passes, "--check").stderr
    assert message.count("skipped from here on") == 2
    assert operators(out) == 20
    tenon("diff", model, out, "--results-only")


def test_a_missing_runtime_and_a_model_that_it_cannot_load(model, tmp_path, out):
    run = tenon("opt", model, "-o", out, "--check", "--runtime", tmp_path / "no.so", status=1)
    assert "ONNX Runtime cannot be loaded" in run.stderr
    text = 'tir 1 graph opsets {"" = 17, acme = 1} (%x: f32[2]) { %y = acme::A(%x) return %y }'
    message = tenon("opt", "-", "-o", out, "--check", input=text).stderr
    assert "warning: the results were not checked" in message


def test_the_users_inputs_are_used(model, tmp_path, out):
    # Where the linear layer gives large values, Erf and Tanh agree.
    x = np.tile(np.float32([100, 100, 300, 500]), (2, 3, 1))
    x[1, 2] = 0.5
    flag = np.array(False)
    np.savez(tmp_path / "all.npz", x=x, normalize=flag)
    np.savez_compressed(tmp_path / "packed.npz", x=x, normalize=flag)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    np.save(tmp_path / "flag.npy", flag)
    for index, array in enumerate([x, flag]):
        onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"input_{index}.pb")
    loose = ["normalize=flag.npy", "x.npy"]
    for files in (["all.npz"], ["packed.npz"], loose, ["input_0.pb", "input_1.pb"]):
        inputs = [word for file in files for word in ("--inputs", file)]
        run = tenon("opt", model, "-o", out, *WRONG, *inputs, "--atol", 0, status=3, cwd=tmp_path)
        assert "output 'y': at [1,2," in run.stderr


def test_inputs_that_do_not_fit(model, tmp_path, out):
    def error(name):
        arguments = ["--check", "--inputs", tmp_path / name]
        return tenon("opt", model, "-o", out, *arguments, status=1).stderr

    x = np.zeros((1, 1, 4), np.float32)
    np.save(tmp_path / "wide.npy", x.astype(np.float64))
    assert "'x' is f32[batch,seq,4], but the file has f64[1,1,4]" in error("wide.npy")
    np.savez(tmp_path / "named.npz", normalise=x)
    assert "did you mean 'normalize'" in error("named.npz")
    for name in ("wide.npy", "named.npz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    assert "does not fill its shape" in error("wide.npy")
    assert "cut short" in error("named.npz")


def test_diff(model, tmp_path, out):
    assert "operators: the same" in tenon("diff", model, SOURCE).stdout

    def change(nodes, graph):
        nodes["gelu_add"].op_type = "Sub"
        graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"

    text = tenon("diff", model, edited(model, tmp_path / "b.onnx", change), status=1).stdout
    assert "input 'x' is f32[batch,seq,4], then f32[n,seq,4]" in text
    assert "Sub: 0, then 1" in text
    assert "the first value that differs is %shifted, of Add 'gelu_add'" in text

    tenon("opt", model, "-o", out)
    assert "1 output agrees" in tenon("diff", model, out, status=1).stdout
    tenon("diff", model, out, "--results-only")


@pytest.mark.parametrize("fault", ["extra-unsqueeze", "erf-to-tanh"])
def test_a_reproducer_replays(model, tmp_path, out, fault):
    file = tmp_path / "failure.tir"
    arguments = [*PLUGIN, "--passes", f"cse,{fault},dce", "--check", "--reproducer", file]
    first = tenon("opt", model, "-o", out, *arguments, status=3).stderr
    assert file.read_text().count("= Shape(") == 1
    again = tenon("opt", file, *PLUGIN, status=3).stderr
    assert again.splitlines()[0] == first.splitlines()[0].replace("2 of 3", "1 of 1")
    assert again.splitlines()[1] == first.splitlines()[1]
    assert f"--load-plugin {FAULTY_PASSES}" in tenon("opt", file, status=2).stderr
    assert "the failure is gone" in tenon("opt", file, "--passes", "dce").stdout
    tenon("reduce", file, "-o", out, *PLUGIN)
    assert operators(out) == 1


@pytest.mark.parametrize("fault", BROKEN)
def test_reduce_keeps_the_failure(model, tmp_path, out, fault):
    passes = [*PLUGIN, "--passes", f"dce,{fault},cse"]
    tenon("reduce", model, "-o", out, *passes)
    onnx.checker.check_model(out, full_check=True)
    assert operators(out) <= 3
    assert f"'{fault}'" in tenon("opt", out, "-o", tmp_path / "o.onnx", *passes, status=3).stderr


def test_reduce_with_a_command(model, tmp_path):
    out = tmp_path / "it's; small.onnx"
    tenon("reduce", model, "-o", out, "--test", "grep -q Softmax")
    assert [node.op_type for node in onnx.load(out).graph.node] == ["Softmax"]
    assert "whole model" in tenon("reduce", model, "-o", out, "--test", "false", status=1).stderr
    assert "do not fail" in tenon("reduce", model, "-o", out, "--passes", "dce", status=1).stderr


def test_an_interrupted_reduce_keeps_its_best(model, out):
    # Once there is a result, the test waits, so that the signal arrives in the middle.
    test = f"if [ -e '{out}' ]; then sleep 0.3; fi; grep -q Erf"
    with subprocess.Popen(
        [TENON, "reduce", model, "-o", out, "--test", test],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert "operators" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0].startswith("interrupted")
    assert 1 < operators(out) <= 21
    assert b"Erf" in out.read_bytes()


class Page(HTMLParser):
    """Each piece of text, with the tags and classes around it."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.open, self.texts = set(), [], []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag != "meta":
            self.open.append(" ".join([tag, dict(attrs).get("class") or ""]))

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        self.texts.append((" ".join(self.open).split(), data))

    def text_in(self, word):
        return " ".join(text for around, text in self.texts if word in around)


def name_hostile(nodes, graph):
    nodes["gelu_erf"].name = HOSTILE
    nodes["gelu_erf"].output[0] = nodes["gelu_add"].input[0] = HOSTILE + '"\\'


def test_the_report_in_a_browser(model, tmp_path, out):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    report = tmp_path / "report.html"
    hostile = edited(model, tmp_path / "<i>.onnx", name_hostile)
    tenon("opt", hostile, "-o", out, *WRONG, "--report", report, status=3)
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path / 'user'}",
    ]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *options, *offline, "--dump-dom", report.as_uri()]
    page = Page(
        subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    )
    assert page.text_in("h1") == "<i>.onnx"
    assert HOSTILE in page.text_in("culprit") and "Erf" in page.text_in("culprit")
    assert HOSTILE in page.text_in("error")
    assert "= Erf(" in page.text_in("del") and "= Tanh(" in page.text_in("ins")
    assert page.text_in("b") == "erf-to-tanh"
    assert not page.tags & {"script", "i", "link", "img"}


def test_the_report_of_other_runs(model, tmp_path, out):
    def report(*arguments, status):
        tenon("opt", *arguments, "-o", out, "--report", tmp_path / "r.html", status=status)
        return (tmp_path / "r.html").read_text()

    cases = ROOT / "tests" / "cases" / "onnx"
    assert "Rule <b>fold</b>" in report(model, status=0)
    assert "Declined folds" in report(cases / "shape_divided_by_zero.onnxtxt", status=0)
    assert "<svg" in report(cases / "concat_rank_mismatch.onnxtxt", status=1)
    page = report(model, *PLUGIN, "--passes", "extra-unsqueeze", status=3)
    assert re.search(r'class="node culprit".*?class="op"[^>]*>(\w+)', page)[1] == "Unsqueeze"
    assert re.search(r'class="node fault".*?class="op"[^>]*>(\w+)', page)[1] == "Concat"


def test_graphviz(model, tmp_path):
    text = tenon(
        "print", edited(model, tmp_path / "h.onnx", name_hostile), "--format", "dot"
    ).stdout
    assert text.startswith("digraph") and text.count("subgraph cluster_") == 2
    erf = re.search(rf'(n\d+) \[label="Erf\\n{HOSTILE}"', text)[1]
    assert len(re.findall(rf"\b{erf} -> | -> {erf} ", text)) == 2
