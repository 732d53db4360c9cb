"""`tenon test --explore`, and a short exploration of all stock rules."""

import re

import pytest

from command import BUILD, FAULTY_PASSES, ROOT, tenon
from opset_cases.exploring import write_cases

RULES = ROOT / "tests" / "tir" / "rules"
STOCK_GROUPS = ("peephole", "simplify", "composites", "attention")


def rules_that_do_not_fire(groups, path, variants):
    said = tenon("test", "--explore", "--variants", variants, path, status=None).stdout
    assert said.endswith(" 0 faults\n"), said
    listed = re.findall(r"(?m)^Rules in .*?'(\w+)'.*\n((?:  .*\n)+)", tenon("passes").stdout)
    assert {group for group, _ in listed} == {*STOCK_GROUPS, "opsets"}
    rules = {rule for group, names in listed if group in groups for rule in names.split()}
    return rules - set(re.findall(r"(?m)^(\S+) fired on", said))


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(25)
def test_every_stock_rule_fires_and_holds_on_variants():
    assert rules_that_do_not_fire(STOCK_GROUPS, RULES.parent, 10) == set()


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(27)
def test_every_rule_of_conversion_fires_and_holds_on_variants(tmp_path):
    write_cases(tmp_path / "opsets.tir", [7, 24])
    assert rules_that_do_not_fire(["opsets"], tmp_path / "opsets.tir", 2) == {
        # It only refuses.
        "if-same-shapes",
        # Its results are random.
        "bernoulli-parts",
        # Neither the runtime nor Tenon's kernels run the original.
        "deform-conv-parts",
        "early-attributes",
        "early-broadcast",
    }


@pytest.mark.needs_runtime
def test_the_rule_of_the_example_holds():
    plugin = ("--load-plugin", BUILD / "examples" / "custom_pass.so")
    tests = ROOT / "examples" / "custom_pass" / "tests"
    said = tenon("test", "--explore", "--variants", 50, *plugin, tests).stdout
    assert "abs-of-sigmoid fired on" in said
    assert "merge-qkv fired on" in said
    assert "not explored: a marker goes" in said


@pytest.mark.needs_runtime
def test_a_fault_is_printed_as_a_case_that_fails(tmp_path):
    file = tmp_path / "erf.tir"
    graph = 'graph opsets {"" = 17} (%x: f32[5]) {\n%n = Neg(%x)\n%y = Erf(%n)\nreturn %y }'
    file.write_text(f"=== a\npasses: erf-to-tanh\n{graph}\n")
    command = ("test", "--load-plugin", FAULTY_PASSES, file)
    said = tenon(*command, "--explore", "--variants", 0, status=1).stdout
    assert "erf.tir:1: FAILED: erf-to-tanh: a wrong result" in said
    case = re.search(r"(?s)===.*unchanged\n", said).group()
    assert "Neg" not in case
    file.write_text(case)
    assert "--- actual" in tenon(*command, status=1).stdout


def packed_attention(rows):
    return f"""
        graph opsets {{"" = 23}} (%q: f32[2,2,16], %k: f32[2,4,8], %mask: f32[{rows},4]) {{
          %y = Attention(%q, %k, %k, %mask) {{q_num_heads = 4, kv_num_heads = 2, is_causal = 1}}
          return %y }}"""


NO_RULES_FAULT = {
    "the executor takes axes of one name to have one size": """
        graph opsets {"" = 14} (%a: u8[1,1] as "a": u8[n,m], %b: u8[6] as "b": u8[m]) {
          %y = Add(%a, %b)
          %z = Sub(%a, %b)
          return %y, %z }""",
    "Attention has no one right result: its keys do not fit the queries": """
        graph opsets {"" = 23} (%q: f32[2,2,16], %k: f32[2,2,m]) {
          %y = Attention(%q, %k, %k) {q_num_heads = 4, kv_num_heads = 2}
          return %y }""",
    "the original moves as much with the last bits of its inputs": """
        graph opsets {"" = 21} (%x: f32[200,4]) {
          %s = Constant() {value = f32[4]{1, 1, 1, 1}}
          %y = GroupNormalization(%x, %s, %s) {num_groups = 2}
          return %y }""",
    "the executor fails in the casts that it adds for float16": """
        graph opsets {"" = 23, "com.microsoft" = 1} (%x: f16[1,1], %s: f16[1]) {
          %u = com.microsoft::SampleOp(%s)
          %h = Cast(%u) {to = 10}
          %y = RMSNormalization(%x, %h)
          return %y }""",
    "the executor's If contradicts Tenon's kernel": """
        graph opsets {"" = 14} (%x: f32[2,3], %k: i64[], %c: bool[]) {
          %least = Constant() {value = i64[]{-9223372036854775808}}
          %y = If(%c) then_branch () {
            %t = Trilu(%x, %least) {upper = 0}
            yield %t
          } else_branch () { yield %x }
          return %y }""",
    "Loop has no one right result: runtimes differ on the shape of what no trip": """
        graph opsets {"" = 17} (%x: f32[n,1,m,1]) {
          %none = Constant() {value = i64[]{0}}
          %yes = Constant() {value = bool[]{true}}
          %y = Loop(%none, %yes) body (%trip, %go) {
            %once = DFT(%x)
            %twice = DFT(%once)
            yield %go, %twice
          }
          return %y }""",
    "BatchNormalization has no one right result: the runtime writes its running": """
        graph opsets {"" = 15} (%x: f32[3,1,2]) {
          %w = tenon::Initializer() {value = f32[1]{0.5}}
          %old = tenon::Initializer() {value = f32[1]{0.9}}
          %y, %mean, %var = BatchNormalization(%x, %w, %w, %old, %w) {training_mode = 1}
          %z = Neg(%mean)
          return %z, %var }""",
    "STFT has no one right result: runtimes differ on where huge numbers overflow": """
        graph opsets {"" = 17} (%x: f32[3,4,1]) {
          %step = Constant() {value = i64[]{3}}
          %w = Constant() {value = f32[4]{-2, -1e10, 1e10, -3.4e38}}
          %y = STFT(%x, %step, %w)
          return %y }""",
    "RotaryEmbedding has no one right result: a position is outside its cache": """
        graph opsets {"" = 23, "com.microsoft" = 1} (%x: f32[1,1,2,4], %c: f32[2,2]) {
          %at = Constant() {value = i64[1,2]{-1, 0}}
          %u = com.microsoft::SampleOp(%c)
          %y = RotaryEmbedding(%x, %u, %c, %at)
          return %y }""",
    "MeanVarianceNormalization has no one right result: runtimes differ on a variance of 0": """
        graph opsets {"" = 9, "com.microsoft" = 1} (%x: f32[1,1,1,1]) {
          %u: f32[1,1,1,1] declared = com.microsoft::SampleOp(%x)
          %y = MeanVarianceNormalization(%u)
          return %y }""",
    "Attention has no one right result: its mask does not fit the scores": packed_attention(3),
    "Attention has no one right result: runtimes differ on one row": packed_attention(1),
}


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(23)
@pytest.mark.parametrize("reason", NO_RULES_FAULT)
def test_a_conversion_is_not_blamed_for_what_is_open(reason, tmp_path):
    file = tmp_path / "open.tir"
    graph = NO_RULES_FAULT[reason]
    opset = 8 if '"" = 9,' in graph else 11
    file.write_text(f"=== a\npasses: convert-opset{{to={opset}}}{graph}\n")
    assert f"no rule's fault: {reason}" in tenon("test", "--explore", "--variants", 0, file).stdout


MISFITS = {
    "too_far_to_reflect": """(%x: f32[1,2]) {
        %p = Constant() {value = i64[4]{1, 0, 0, 0}}
        %y = Pad(%x, %p) {mode = "reflect"}""",
    "too_few_gates": """(%x: f32[2,1,2], %w: f32[1,2,2]) {
        %y = LSTM(%x, %w, %w) {hidden_size = 7}""",
}


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(14)
@pytest.mark.parametrize("name", MISFITS)
def test_what_the_runtime_would_read_past_is_not_run(name, tmp_path):
    file = tmp_path / "misfit.tir"
    graph = f'graph opsets {{"" = 14}} {MISFITS[name]}\nreturn %y }}'
    file.write_text(f"=== a\npasses: convert-opset{{to=13}}\n{graph}\n")
    run = tenon("test", "--explore", "--variants", 0, file, status=1)
    assert "no inputs that fit it were found" in run.stdout + run.stderr


@pytest.mark.needs_runtime
def test_a_size_that_no_inference_foresees_does_not_fill_the_memory(tmp_path):
    file = tmp_path / "huge.tir"
    file.write_text(
        """=== only Tenon's kernels resize a float64
        passes: convert-opset{to=12}
        graph opsets {"" = 13} (%x: f64[1,1], %s: f32[2]) {
          %c = Constant() {value = f32[]{3000}}
          %positive = Exp(%s)
          %large = Add(%positive, %c)
          %y = Resize(%x, _, %large)
          %z = ReduceMax(%y)
          return %z }"""
    )
    run = tenon("test", "--explore", "--variants", 0, file, status=1)
    assert "not explored" in run.stdout + run.stderr


@pytest.mark.needs_runtime
def test_each_rule_gets_as_many_turns(tmp_path):
    def case(name, op):
        nodes = f"%a = {op}(%x)\n%y = {op}(%a)\nreturn %y"
        return (
            f'=== {name}\npasses: peephole\ngraph opsets {{"" = 17}} (%x: f32[3]) {{\n{nodes} }}\n'
        )

    file = tmp_path / "uneven.tir"
    file.write_text(case("one", "Relu") + "".join(case(i, "Neg") for i in range(12)))
    said = tenon("test", "--explore", "--seconds", 2, file).stdout
    fired = {rule: int(count) for rule, count in re.findall(r"(?m)^(\S+) fired on (\d+)", said)}
    # However slow the machine is: each case counts once, and few variants prove nothing.
    assert fired["double-negation"] - 12 <= 4 * fired["idempotent"] + 20


@pytest.mark.needs_runtime
def test_a_run_that_gives_no_value_is_not_compared(tmp_path):
    file = tmp_path / "scan.tir"
    file.write_text(
        """=== an empty batch
        passes: convert-opset{to=17}
        graph opsets {"" = 8} (%x: f32[0,m,1], %z: f32[n]) {
          %y = Scan(_, %x) {num_scan_inputs = 1} body (%item) { yield %z }
          return %y }"""
    )
    run = tenon("test", "--explore", "--variants", 0, file, status=1)
    assert "gives no value for an output" in run.stdout + run.stderr


@pytest.mark.needs_runtime
def test_the_time_limit_ends_it():
    said = tenon("test", "--explore", "--seconds", 0, RULES / "gathers.tir").stdout
    assert " 0 variants" in said


def test_flags_that_do_not_go_together():
    assert "need --explore" in tenon("test", "--seed", 1, RULES, status=2).stderr
    assert "does not go with" in tenon("test", "--explore", "--update", RULES, status=2).stderr
    assert (
        "cannot be loaded"
        in tenon("test", "--explore", "--runtime", "no.so", RULES, status=1).stderr
    )


def in_a_branch(body):
    return f"""graph opsets {{"" = 18}} (%c: bool[], %x: f32[1,2], %i: i64[1] = i64[1]{{-2}}) {{
      %y = If(%c) then_branch () {{ {body}  yield %z }} else_branch () {{ yield %x }}
      %sum = ReduceSum(%y) {{keepdims = 0}}
      return %sum }}"""


@pytest.mark.needs_runtime
@pytest.mark.needs_opset(18)
@pytest.mark.parametrize(
    "body",
    [
        "%k = Constant() {value = i64[1]{1}}  %a = Neg(%k)  %z = Squeeze(%x, %a)",
        "%s = Constant() {value = i64[3]{0, 4, 2}}  %u = Unsqueeze(%x, %i)  %z = Reshape(%u, %s)",
    ],
)
def test_no_rule_is_blamed_for_a_branch_that_could_never_run(body, tmp_path):
    (tmp_path / "case.tir").write_text(f"=== a\npasses: simplify\n{in_a_branch(body)}\n")
    run = tenon("test", "--explore", "--variants", 0, tmp_path / "case.tir", status=None)
    # An undone rule has not fired.
    assert run.stdout.endswith("1 compared, 0 faults\n") or "no case was found" in run.stderr
