"""The command's contract: exit statuses, messages, and the files that it leaves."""

import os
import pty
import re
import subprocess

import pytest

from command import FAULTY_PASSES, ROOT, TENON, tenon

MODEL = ROOT / "examples" / "models" / "encoder.onnxtxt"
CASES = ROOT / "tests" / "cases" / "onnx"
FAULTS = {
    "drop-block-result": "block-result-count",
    "index-past-end": "ir-error",
    "negative-dimension": "negative-dimension",
    "extra-unsqueeze": "shape",
    "use-before-definition": "dominance",
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def test_optimizing_ends_with_a_table(out):
    table = tenon("opt", MODEL, "-o", out).stdout
    before, after = map(int, re.search(r"operators +(\d+) +(\d+)", table).groups())
    assert before == 21
    assert after < before
    assert f"valid, {after} operators" in tenon("verify", out).stdout
    assert tenon("opt", MODEL, "-o", out, "--quiet").stdout == ""


def test_the_table_counts_the_copies_that_export_adds(tmp_path, out):
    model = tmp_path / "copies.tir"
    model.write_text(
        """graph opsets {"" = 17, "local" = 1} (%x: f32[2], %c: bool[], %n: i64[]) {
          %y = If(%c) then_branch () { yield %x } else_branch () {
            %a = local::f(%x)
            yield %a
          }
          %z = Loop(%n, %c, %y) body (%i: i64[], %go: bool[], %v: f32[2]) { yield %go, %v }
          return %z, %z as "again", %z, %x, %x as "copy"
        }
        function local::f (%p) { return %p as "q" }"""
    )
    table = tenon("opt", model, "-o", out, "--passes", "none").stdout
    assert re.search(r"operators +3 +7 ", table)
    assert re.search(r"Identity +0 +4", table)
    assert "valid, 7 operators" in tenon("verify", out).stdout
    assert "Identity" not in tenon("opt", model, "-o", model, "--passes", "none").stdout


def test_twenty_runs_give_the_same_bytes(out):
    results = set()
    for _ in range(20):
        tenon("opt", MODEL, "-o", out)
        results.add(out.read_bytes())
    assert len(results) == 1


def test_a_model_survives_every_format_and_a_pipe(tmp_path, out):
    tenon("opt", MODEL, "-o", out, "--passes", "none")
    text = tenon("print", out).stdout
    assert text.startswith("tir 1\n")
    assert tenon("opt", "-", "-o", "-", "--passes", "none", input=text).stdout == text
    tenon("opt", "-", "-o", tmp_path / "again.onnx", "--passes", "none", input=text)
    assert (tmp_path / "again.onnx").read_bytes() == out.read_bytes()


@pytest.mark.parametrize("verify", ["changed", "full"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_pass_is_named_with_its_line(out, fault, verify):
    out.write_text("untouched")
    arguments = ["--load-plugin", FAULTY_PASSES, "--passes", f"dce,{fault},cse", "--verify", verify]
    message = tenon("opt", MODEL, "-o", out, *arguments, status=3).stderr
    assert message.startswith(f"error: pass '{fault}' (2 of 3)")
    assert f"[{FAULTS[fault]}]" in message
    assert re.search(r"faulty_passes\.cc:\d+", message)
    assert out.read_text() == "untouched"
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--passes", "dce,peepholes"], "did you mean 'peephole'"),
        (["--skip", "cs"], "did you mean 'cse'"),
        (["--print-after", "dcee"], "did you mean 'dce'"),
        (["--stat"], "did you mean '--stats'"),
        (["--verify", "never"], "--verify"),
        (["--fold-budget", "much"], "takes a size"),
        (["--load-plugin", "missing.so"], "missing.so"),
        (["--rtol", "0.1"], "need --check"),
        (["--check", "--rtol", "-1"], "not negative"),
        (["extra"], "unexpected argument 'extra'"),
    ],
)
def test_wrong_usage(out, arguments, message):
    assert message in tenon("opt", MODEL, "-o", out, *arguments, status=2).stderr
    assert not out.exists()


def test_help_version_and_subcommands(tmp_path):
    assert "reduce" in tenon("--help").stdout
    assert "--passes" in tenon("opt", "--help").stdout
    assert re.fullmatch(r"tenon \d+\.\d+\.\d+\n", tenon("--version").stdout)
    assert "verify" in tenon(status=2).stderr
    assert "did you mean 'verify'" in tenon("verfy", status=2).stderr
    assert "-o OUT" in tenon("opt", MODEL, status=2).stderr
    assert "only be read" in tenon("opt", MODEL, "-o", tmp_path / "a.ir", status=2).stderr
    listing = tenon("passes", "--load-plugin", FAULTY_PASSES).stdout
    assert all(name in listing for name in ("dce", "default", "Rules in", "erf-to-tanh"))


def test_bad_files_leave_the_output_alone(tmp_path, out):
    out.write_text("untouched")
    assert "missing.onnx" in tenon("opt", tmp_path / "missing.onnx", "-o", out, status=1).stderr
    bad = tmp_path / "bad.tir"
    bad.write_text("tir 1\ngraph () {\n  return %y\n}\n")
    assert "bad.tir:3:10: %y is not defined" in tenon("opt", bad, "-o", out, status=1).stderr
    bad.write_text("tir 1\ngraph (%x: f32[2]) {\n  %y = Add(%x)\n  return %y\n}\n")
    assert "bad.tir:3" in tenon("verify", bad, status=1).stderr
    assert "bad.tir:3" in tenon("opt", bad, "-o", out, status=1).stderr
    assert "Add(%x)" in tenon("print", bad).stdout
    assert out.read_text() == "untouched"
    assert "no/out.onnx" in tenon("opt", MODEL, "-o", tmp_path / "no/out.onnx", status=1).stderr


def test_a_branch_that_returns_too_many(out):
    message = tenon("opt", CASES / "branch_returns_too_many.onnxtxt", "-o", out, status=1).stderr
    assert all(part in message for part in ("'pick'", "then_branch", "1 output", "2 values"))
    assert not out.exists()


def test_a_concat_of_different_ranks():
    message = tenon("verify", CASES / "concat_rank_mismatch.onnxtxt", status=1).stderr
    assert all(part in message for part in ("'Concat_1'", "rank 2", "rank 1", "Unsqueeze"))


def test_a_shape_divided_by_zero(out):
    run = tenon("opt", CASES / "shape_divided_by_zero.onnxtxt", "-o", out, "--stats")
    assert run.stderr.startswith("warning") and "'ratio'" in run.stderr
    assert "declined to fold Div" in run.stdout
    text = tenon("print", out).stdout
    assert "Div(" in text
    assert not re.search(r"f32\[[^]]*-\d", text)


def test_statistics_skipping_and_printing(out):
    def run(*arguments):
        return tenon("opt", MODEL, "-o", out, "--passes", "dce,fold,cse", *arguments)

    assert re.search(r"^cse +1 +[1-9]\d* +[\d.]+ ms +[\d.]+ ms", run("--stats").stdout, re.M)
    assert re.search(r"^fold +2 +[\d.]+ ms$", run("--stats").stdout, re.M)
    assert "Sqrt" not in out.read_bytes().decode(errors="ignore")
    run("--skip", "fold")
    assert "Sqrt" in out.read_bytes().decode(errors="ignore")

    def headings(*arguments):
        return re.findall(r"^// (\w+ \w+)", run(*arguments).stderr, re.M)

    assert headings("--print-before", "cse", "--print-after", "dce") == ["after dce", "before cse"]
    assert headings("--print-changed") == ["after fold", "after cse"]


def test_the_fold_budget(tmp_path):
    model = tmp_path / "fill.tir"
    model.write_text("""tir 1 graph opsets {"" = 17} () {
      %shape = Constant() {value = i64[1]{100000}}
      %y = ConstantOfShape(%shape)
      return %y
    }""")
    assert "ConstantOfShape" in tenon("opt", model, "-o", "-").stdout
    assert "ConstantOfShape" not in tenon("opt", model, "-o", "-", "--fold-budget", "1M").stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal(no_color, coloured):
    environment = {**os.environ, "NO_COLOR": no_color, "TERM": "xterm"}
    assert "\x1b" not in tenon("nonsense", status=2, env=environment).stderr
    screen, terminal = pty.openpty()
    subprocess.run([TENON, "nonsense"], stderr=terminal, env=environment, check=False)
    assert (b"\x1b[" in os.read(screen, 1000)) == coloured
    os.close(screen)
    os.close(terminal)


def test_pass_tests_can_be_updated(tmp_path):
    file = tmp_path / "case.tir"
    file.write_text("=== a\npasses: dce\ngraph (%x: f32[2]) {\n  %y = Neg(%x)\n  return %x\n}\n")
    assert "case.tir:1: FAILED: a" in tenon("test", tmp_path, status=1).stdout
    tenon("test", "--update", file)
    assert file.read_text().endswith("---\ngraph (%x: f32[2]) {\n  return %x\n}\n")
    assert "1 case passed" in tenon("test", tmp_path).stdout
    assert "no test case" in tenon("test", file, "--case", "zzz", status=1).stderr
