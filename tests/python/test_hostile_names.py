"""Whatever a name holds, it stays text: in files, on the terminal, in pages and in commands."""

import html.parser
import re
import shlex
import subprocess
import unicodedata

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import safetensors_file
from command import FAULTY_PASSES, ROOT, TENON
from onnx_fields import assert_same

HOSTILE = {
    "quotes": b'a"b\'c\\"d\\',
    "lines": b"a\nerror: forged\r\n\t}\x0b",
    "terminal": b"\x1b[2J\x1b]0;title\x07\x08\x7f\xc2\x9b31m\xc2\x85",
    "direction": "a\u202eb\u2066c\u200fd\u200ee\u061cf\u2028".encode(),
    "not UTF-8": b"a\xff\xc0\x9b\xed\xa0\x80\xe2",
    "markup": b"</script></title><img src=x onerror=x><!--&lt;]]>",
    "shell": b"-rf $(touch ran) `touch ran`;touch ran|%s *",
}
DIRECTION = "\u061c\u200e\u200f\u2028\u2029\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
ENCODER = ROOT / "examples/models/encoder.onnxtxt"


@pytest.fixture(params=HOSTILE.values(), ids=HOSTILE)
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield request.param
    assert not (tmp_path / "ran").exists()


def assert_text(data):
    text = data.decode()
    controls = {c for c in set(text) if unicodedata.category(c) == "Cc" or c in DIRECTION}
    assert controls <= {"\n"}
    assert not re.search(r"^\s*error: forged", text, re.MULTILINE), text
    return text


def run(*arguments, status=0):
    """Returns all that the command printed, which must be harmless."""
    done = subprocess.run([TENON, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == status, done.stdout
    return assert_text(done.stdout)


def stand_in(name):
    """Protobuf's Python refuses some of the names, so a model has this until it is saved."""
    return "Q".ljust(len(name), "@")


def save(model, name, path="model.onnx"):
    with open(path, "wb") as file:
        file.write(model.SerializeToString().replace(stand_in(name).encode(), name))
    return path


def everywhere(name):
    """Has the name in each place where a model can have one."""
    n = stand_in(name)
    x, y, inner = (helper.make_tensor_value_info(n + k, TensorProto.FLOAT, [n, 2]) for k in "xyi")
    body = helper.make_graph(
        [helper.make_node("Neg", [n + "x"], [n + "i"], n + "n")], n, [], [inner]
    )
    nodes = [
        helper.make_node("Add", [n + "x", n + "w"], [n + "a"], n, doc_string=n),
        helper.make_node(
            n + "op", [n + "a"], [n + "b"], n + "2", domain=n, **{n: n, n + "g": body}
        ),
        helper.make_node(n + "f", [n + "b"], [n + "y"], domain=n),
    ]
    weight = numpy_helper.from_array(np.ones(2, np.float32), n + "w")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(n, 1)]
    relu = helper.make_node("Relu", [n + "p"], [n + "q"])
    function = helper.make_function(n, n + "f", [n + "p"], [n + "q"], [relu], opsets[:1], [n])
    graph = helper.make_graph(nodes, n, [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=opsets, functions=[function], ir_version=8)
    helper.set_model_props(model, {n: n})
    return model


def encoder(name):
    """A model that runs, with the name in its values, nodes and sizes."""
    n = stand_in(name)
    model = onnx.compose.add_prefix(onnx.parser.parse_model(ENCODER.read_text()), n)
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = n
    return model


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.markup = set()
        with open(path, "rb") as file:
            self.feed(assert_text(file.read()))

    def handle_starttag(self, tag, attributes):
        self.markup |= {tag, *(key for key, _ in attributes)}

    def handle_comment(self, data):
        self.markup.add("comment")


def test_tir_gives_every_name_back(name):
    run("opt", save(everywhere(name), name), "-o", "direct.onnx", "--passes", "none")
    with open("model.tir", "w", encoding="utf-8") as file:
        file.write(run("print", "model.onnx"))
    run("opt", "model.tir", "-o", "again.onnx", "--passes", "none")
    with open("direct.onnx", "rb") as direct, open("again.onnx", "rb") as again:
        written = again.read()
        assert written == direct.read()
    readable = written.replace(name, stand_in(name).encode())
    assert_same(everywhere(name), onnx.load_from_string(readable))


def test_graphviz_has_names_only_inside_strings(name):
    def without_strings(name):
        text = run("print", save(everywhere(name), name), "--format", "dot")
        return re.sub(r'"(\\.|[^"\\\n])*"', "", text)

    assert without_strings(name) == without_strings(b"plain")


def test_tables_and_listings(name):
    path = save(everywhere(name), name)
    run("verify", path)
    assert "Add" in run("opt", path, "-o", "out.onnx", "--stats", "--print-changed")
    assert "Add" in run("diff", path, save(encoder(name), name, "other.onnx"), status=1)
    run("opt", path, "-o", "out.onnx", "--passes", "legalize{legal=[Add]}", status=1)
    run("opt", path, "-o", "out.onnx", "--keep-outputs", name + b"z", status=2)
    run("opt", path, "-o", "out.onnx", "--input-shape", b"z" + name + b"=1", status=2)


def undefined_input(graph, n):
    graph.node[0].input[0] = n + "z"


def defined_twice(graph, n):
    graph.node[1].output[0] = n + "a"


def unknown_attribute(graph, n):
    graph.node[0].attribute.append(helper.make_attribute(n, 1))


def wrong_output_rank(graph, n):
    graph.output.append(helper.make_tensor_value_info(n + "a", TensorProto.FLOAT, [n]))


def unknown_mode(graph, n):
    graph.node.append(helper.make_node("DepthToSpace", [n + "x"], ["z"], blocksize=1, mode=n))


def missing_data(graph, n):
    graph.initializer.add(name="z", data_type=1, data_location=1).external_data.add(
        key="location", value=n
    )


@pytest.mark.parametrize(
    "damage",
    [
        undefined_input,
        defined_twice,
        unknown_attribute,
        wrong_output_rank,
        unknown_mode,
        missing_data,
    ],
)
def test_diagnostics(name, damage):
    model = everywhere(name)
    damage(model.graph, stand_in(name))
    assert "error: " in run("verify", save(model, name), status=1)


@pytest.mark.parametrize("passes", ["extra-unsqueeze", "erf-to-tanh"])
def test_failures_and_their_report(name, passes):
    def markup(name):
        path = save(encoder(name), name, b"./" + name.replace(b"/", b"") + b".onnx")
        flags = ["--load-plugin", FAULTY_PASSES, "--passes", passes, "--check"]
        run("opt", path, "-o", "out.onnx", *flags, "--report", "report.html", status=3)
        return Page("report.html").markup

    assert markup(name) == markup(b"plain")


def test_the_printed_command_replays_the_reproducer(name, tmp_path):
    name = name.replace(b"/", b"")
    plugin = bytes(tmp_path) + b"/" + name + b".so"
    with open(plugin, "wb") as file:
        file.write(FAULTY_PASSES.read_bytes())
    flags = [
        "--load-plugin",
        plugin,
        "--passes",
        "extra-unsqueeze",
        b"--reproducer=" + name + b".tir",
    ]
    printed = run("opt", ENCODER, "-o", "out.onnx", *flags, status=3)
    command = re.search(r"`tenon (opt .*)` replays this", printed)[1]
    hint = re.search(r"was made with (.*)", run("opt", b"./" + name + b".tir", status=2))[1]
    for arguments in (command, f"opt ./*.tir {hint}"):
        script = f"{shlex.quote(str(TENON))} {arguments}"
        replay = subprocess.run(["bash", "-c", script], capture_output=True)
        assert replay.returncode == 3, replay.stderr
        assert "extra-unsqueeze" in assert_text(replay.stderr)


def test_file_names(name):
    path = b"./" + name.replace(b"/", b"")
    assert run("verify", path, status=1).count("\n") == 1
    assert "valid" in run("verify", save(encoder(b"x"), b"x", path))
    run("opt", path, "-o", path + b".onnx", "--external-data", "always")
    run("verify", path + b".onnx")
    run(name, status=2)
    run("verify", path, b"--" + name, status=2)
    with open(path + b".tir", "wb") as file:
        file.write(b"graph (%x) { " + name.replace(b"\n", b""))
    run("verify", path + b".tir", status=1)
    run("test", path + b".tir", status=1)


def test_reduce_hands_its_command_one_argument(name):
    name = name.replace(b"/", b"").replace(b".", b"")
    test = "sh -c 'test $# = 1 && grep -q Erf \"$1\"' sh"
    assert "has 1 operator" in run("reduce", ENCODER, b"--output=out." + name, "--test", test)


def test_torchscript_and_its_weights(name, tmp_path):
    graph = b'graph(%self : __torch__.M):\n  %w : Tensor = prim::GetAttr[name="w"](%self), scope: '
    (tmp_path / "m.ir").write_bytes(graph + name.replace(b"\n", b"") + b"\n  return (%w)\n")
    weights = {"w" + name.decode(errors="replace"): np.ones(1, np.float32)}
    safetensors_file.save(tmp_path / "w.safetensors", weights)
    assert "error: " in run("opt", "m.ir", "--weights", "w.safetensors", "-o", "m.onnx", status=1)
