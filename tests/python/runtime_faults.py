"""Valid graphs that ONNX Runtime does not survive, whatever their inputs."""

# The quotient overflows, which traps on x86.
CRASHES = """g (int32[2] x) => (int32[2] y) <int32 lowest = {-2147483648}, int32 one = {1}> {
    zero = Sub(x, x)
    minus_one = Sub(zero, one)
    y = Div(lowest, minus_one) }"""

HANGS = """g (float[2] x) => (float[2] y) <bool always = {1}> {
    y = Loop("", always, x) <body = body (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Neg(a) }> }"""
