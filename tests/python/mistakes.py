"""Runs a pass of tests/plugin between two good ones."""

from command import MISTAKES, ROOT, tenon

PLUGIN = ["--load-plugin", MISTAKES]
# Both good passes change it.
BODY = """
  %dead = Neg(%y)
  %sum = Add(%x, %y)
  %a = Sigmoid(%sum)
  %b = Sigmoid(%sum)
  %t = Tanh(%a)
  %z = Add(%t, %b)
"""


def model(folder, body=BODY, opset=17, functions=""):
    """Writes a `.tir` file whose result is %z."""
    path = folder / "model.tir"
    path.write_text(
        f'tir 1\ngraph opsets {{"" = {opset}, acme = 1}} (%x: f32[n,8], %y: f32[n,8]) {{\n'
        f"{body}\n  return %z\n}}\n{functions}"
    )
    return path


def run(path, step, *flags, status=3):
    """The messages. If the run fails, the old output stays and nothing else is left."""
    out = path.with_name("out.onnx")
    out.write_text("old")
    passes = f"dce,{step},cse"
    said = tenon("opt", path, "-o", out, *PLUGIN, "--passes", passes, *flags, status=status).stderr
    if status != 0:
        assert out.read_text() == "old"
        assert {file.stem for file in path.parent.iterdir()} <= {"model", "out", "bug", "small"}
    return said


def line(name):
    """Where the plugin has the comment that marks a line to blame."""
    (place,) = [
        f"{file.relative_to(ROOT)}:{number}"
        for file in (ROOT / "tests" / "plugin").glob("*.cc")
        for number, text in enumerate(file.read_text().splitlines(), 1)
        if text.endswith(f"// blame: {name}")
    ]
    return place
