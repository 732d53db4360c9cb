"""--declare-operators: the shapes, element types and purity of custom operators, from a file."""

import shlex

import onnx
import pytest

from command import FAULTY_PASSES, tenon

pytestmark = pytest.mark.needs_opset(27)

HEADER = '<ir_version: 10, opset_import: ["": 18, "mine": 1, "com.microsoft": 1]>\n'
INPUTS = "float[b,n,8] x, float[5,8] w, float16[m,1] h, float[] any, int64[2] free"
PROJECT = "// The plugin.\npure mine::Op(%x: T[..., k],\n  %w: T[n, k]) -> T[..., n]\n"


@pytest.fixture
def run(tmp_path):
    def run(declarations, nodes, *flags, status=0):
        text = f"g ({INPUTS}) => (float[b,n,8] x) <int64[2] size = {{4, 6}}> {{ {nodes} }}"
        onnx.save(onnx.parser.parse_model(HEADER + text), source)
        is_text = isinstance(declarations, str)
        (tmp_path / "ops.txt").write_bytes(declarations.encode() if is_text else declarations)
        flags = flags or ("--passes=infer-shapes",)
        arguments = [source.name, "-o", "out.onnx", "--declare-operators", "ops.txt", *flags]
        log = tenon("opt", *arguments, status=status, cwd=tmp_path).stderr
        return log if status else onnx.load(tmp_path / "out.onnx").graph

    source = tmp_path / "in.onnx"
    return run


def types(graph):
    return [onnx.helper.printable_type(value.type) for value in graph.value_info]


# What follows the operator's name in the declaration and in the node, and the result.
TYPES = [
    ("(%x) -> %x", "(x)", "FLOAT, bxnx8"),
    ("(%x, %y, ...) -> %y", "(x, h, w, w)", "FLOAT16, mx1"),
    ("(%x: T[..., k], %w: T[n, k]) -> T[..., n]", "(x, w)", "FLOAT, bxnx5"),
    ("(%x: T[..., k], %w: T[n, k]) -> T[..., n]", "(any, w)", "FLOAT"),
    ("(%x: T[r, k], %w: T[n, k]) -> T[r, k, n]", "(any, w)", "FLOAT, ?x8x5"),
    ("(%x: T[..., k], %w: T[n, k]) -> T[..., n]", '(x, "")', "FLOAT, bxnx?"),
    ("(%x: any[n, b, k]) -> i32[b*n, floordiv(k,2)+1, ?, 3]", "(x)", "INT32, b*nx5x?x3"),
    ("(%x: T[first, rest...]) -> T[rest..., first, rest...]", "(x)", "FLOAT, nx8xbxnx8"),
    ("(%x: T[a...], %y: any[b...]) -> T[broadcast(a..., b...), 2]", "(w, h)", "FLOAT, 5x8x2"),
    ("(%x: T[*]) -> T[]", "(h)", "FLOAT16, scalar"),
    ("(%x: T[..., n]) {k} -> T[..., min(n, k)]", "<k=3, other=1.5>(x)", "FLOAT, bxnx3"),
    ("(%x: T[..., 2*k]) {k = 4} -> T[..., k]", "(x)", "FLOAT, bxnx4"),
    ("(%x: T[..., n]) {k = 4} -> T[..., max(k, 0)]", "<k=-1>(x)", "FLOAT, bxnx?"),
    ("(%x: T[*]) {window[h, w]} -> T[h*w]", "<window=[2, 3]>(x)", "FLOAT, 6"),
    ("() {to, shape[s...] = [2, 3]} -> to[s...]", "<to=7>()", "INT64, 2x3"),
    ("(%x: T[b, ...], %size = [h, w]) -> T[b, h, w]", "(x, size)", "FLOAT, bx4x6"),
    ("(%x: T[b, ...], %size: i64[2] = [h, w]) -> T[b, h, w]", "(x, free)", "FLOAT, bx?x?"),
]


@pytest.mark.parametrize(("declared", "given", "result"), TYPES)
def test_the_result_has_the_declared_type(run, declared, given, result):
    assert types(run("mine::Op" + declared, "y = mine.Op" + given)) == [result]


def test_outputs_may_be_several_unknown_or_left_out(run):
    declared = "Plugin(%x: T[..., n]) -> (%x, ?, i64[...], %x)"
    assert types(run(declared, "p, q, r = Plugin(w)")) == ["FLOAT, 5x8", "INT64, 5"]


def test_an_operator_of_the_runtime_can_be_declared_anew(run):
    declared = "com.microsoft::Gelu(%x: T[..., n]) {later} -> T[..., later]"
    assert types(run(declared, "y = com.microsoft.Gelu<later=2>(w)")) == ["FLOAT, 5x2"]


@pytest.mark.parametrize("result", ["%x", "?"])
@pytest.mark.parametrize(("word", "left"), [("pure", 1), ("random", 2), ("", 3)])
def test_purity_decides_what_is_merged_and_erased(run, word, left, result):
    nodes = "p = mine.Op(x)  q = mine.Op(x)  unused = mine.Op(x)  mine_too = mine.Keep(p, q)"
    graph = run(f"{word} mine::Op(%x) -> {result}", nodes, "--passes=default")
    assert [node.op_type for node in graph.node].count("Op") == left


def test_rewrites_rely_on_the_shapes(run):
    nodes = "y = mine.Op(x, w)  s = Shape<start=-1>(y)  z = mine.Keep(s)"
    graph = run(PROJECT, nodes, "--passes=default")
    assert [node.op_type for node in graph.node] == ["Keep"]
    assert onnx.numpy_helper.to_array(graph.initializer[0]).tolist() == [5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(run, encoding, line_end):
    def saved(text):
        return text.replace("\n", line_end).encode(encoding)

    assert types(run(saved(PROJECT), "y = mine.Op(x, w)")) == ["FLOAT, bxnx5"]
    assert "ops.txt:4:" in run(saved(PROJECT + "mine::Other"), "", status=1)


ERRORS = {
    "puer mine::Op(%x) -> %x": "only 'pure' or 'random'",
    "mine.Op(%x) -> %x": "put '::' between",
    "# comment": "expected an operator's name, found '#'",
    "Op(x) -> x": "expected an input, such as %x",
    "Op(%) -> ?": "expected an input's name",
    "Op(%x, %x) -> %x": "two inputs are called %x",
    "Op(..., %x) -> %x": "no input can follow",
    "Op(%x) {k, k} -> %x": "two attributes are called 'k'",
    "Op(%x) {k = 0.5} -> %x": "expected an integer",
    "Op(%x)": "expected '->' and the outputs",
    "Op(%x) -> %y": "there is no input %y",
    "Op(%x) -> float[2]": "'float' is no element type",
    "Op(%x) -> T[2]": "gives the element type 'T'",
    "Op(%x) -> f32": "expected a shape",
    "Op(%x) -> f32[...]": "gives the axes '...'",
    "Op(%x) -> f32[-1]": "a size cannot be negative",
    "Op(%x) -> f32[2,]": "expected a size",
    "Op(%x: T[batch]) -> T[bacth]": "gives the size 'bacth'; did you mean 'batch'?",
    "Op(%x: T[2*n]) -> T[n]": "gives the size 'n'",
    "Op(%x: T[n]) -> T[n/2]": "write a division as floordiv",
    "Op(%x: T[a..., b...]) -> %x": "with two '...'",
    "Op(%x: T[...]) -> T[broadcast(..., 2)]": "expected axes",
    "mine::First(%x) -> %x": "mine::First is declared already, at ops.txt:1",
    "Relu(%x) -> %x": "Relu is a standard operator",
    "ai.onnx::Upsample(%x) -> %x": "Upsample is a standard operator",
}


@pytest.mark.parametrize("line", ERRORS)
def test_an_error_names_its_line(run, line):
    log = run(f"mine::First(%x) -> %x\n\n{line}", "", status=1)
    assert "ops.txt:3:" in log
    assert ERRORS[line] in log


MISFITS = [
    ("(%x) -> %x", "y = mine.Op(x, w)", "has 2 inputs, but is declared with 1"),
    ("(%x) -> %x", "y, z = mine.Op(x)", "has 2 outputs, but is declared with 1"),
    ("(%x) {k} -> %x", "y = mine.Op(x)", "needs the attribute 'k' of the kind int"),
    ("(%x) {k = 1} -> %x", "y = mine.Op<k=1.5>(x)", "needs the attribute 'k' of the kind int"),
    ("(%x) {k[a, b]} -> %x", "y = mine.Op<k=[1]>(x)", "is [1], which does not fit"),
    ("(%x: T[a, b]) -> %x", "y = mine.Op(x)", "is f32[b,n,8], which does not fit %x: T[a, b]"),
    ("(%x: T[n, n]) -> %x", "y = mine.Op(w)", "does not fit"),
    ("(%x: T[2*n, n]) -> %x", "y = mine.Op(w)", "does not fit"),
    ("(%x: T[*], %y: T[*]) -> %x", "y = mine.Op(x, h)", "input 1 of mine::Op is f16["),
    ("(%x: T[...], %y: T[...]) -> %x", "y = mine.Op(x, w)", "does not fit"),
    ("(%x: T[a...]) {s[b...]} -> T[broadcast(a..., b...)]", "y = mine.Op<s=[3]>(w)", "broadcast"),
]


@pytest.mark.parametrize(("declared", "node", "message"), MISFITS)
def test_a_node_that_contradicts_its_declaration_is_refused(run, declared, node, message):
    log = run("\nmine::Op" + declared, node, status=1)
    assert message in log
    assert "it is declared at ops.txt:2" in log


def test_no_output_replaces_the_file(run, tmp_path):
    assert "would overwrite" in run(PROJECT, "", "--report", "ops.txt", status=1)
    assert (tmp_path / "ops.txt").read_text() == PROJECT


def test_a_reproducer_replays_with_the_declarations(run, tmp_path):
    # Only the declaration shows that the pass has broken the Concat.
    nodes = "p = mine.Op(x, w)  q = mine.Op(x, w)  y = Concat<axis=0>(p, q)"
    plugin = ["--load-plugin", FAULTY_PASSES]
    flags = [*plugin, "--passes=extra-unsqueeze", "--reproducer=bug.tir"]
    first = run(PROJECT, nodes, *flags, status=3)
    replay = next(line for line in first.splitlines() if "replays this" in line).split("`")[1]
    again = tenon(*shlex.split(replay)[1:], status=3, cwd=tmp_path).stderr
    assert again.splitlines()[0] == first.splitlines()[0]
    without = tenon("opt", "bug.tir", *plugin, status=None, cwd=tmp_path).stderr
    assert "was made with --declare-operators ops.txt" in without
