"""Valid graphs on which ONNX Runtime fails, whatever their inputs."""

# The quotient overflows, which traps on x86.
CRASHES = """g (int32[2] x) => (int32[2] y) <int32 lowest = {-2147483648}, int32 one = {1}> {
    zero = Sub(x, x)
    minus_one = Sub(zero, one)
    y = Div(lowest, minus_one) }"""

HANGS = """g (float[2] x) => (float[2] y) <bool always = {1}> {
    y = Loop("", always, x) <body = body (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Neg(a) }> }"""

# Its optimizer fuses this, and then computes the variance in one pass, which fails far from 0.
FUSED_BADLY = """g (float[2,96] x) => (float[2,96] y)
    <float far = {1000}, float two = {2}, float tiny = {1e-5}, float[96] gain = {%s}> {
    shifted = Add(x, far)
    mean = ReduceMean <axes = [-1]> (shifted)
    centred = Sub(shifted, mean)
    square = Pow(centred, two)
    variance = ReduceMean <axes = [-1]> (square)
    padded = Add(variance, tiny)
    deviation = Sqrt(padded)
    unit = Div(centred, deviation)
    scaled = Mul(unit, gain)
    y = Add(scaled, gain) }""".replace("%s", ",".join("2" * 96))
