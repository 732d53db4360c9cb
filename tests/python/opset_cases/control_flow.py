"""Operators with blocks, sequences and optionals."""

from .case import Case, ints

X = "float[n,4,m] x"
RUNNING_SUM = """body = b (float[] sum, float[] item) => (float[] next, float[] out) {
    next = Add(sum, item)  out = Softmax<axis=0>(next) }"""

CASES = [
    Case(
        8,
        "float[n,2,3] start, float[n,m,2,3] x",
        f'y, y1 = Scan<num_scan_inputs=1, directions=[1], {RUNNING_SUM}>("", start, x)',
        lowest=8,
    ),
    Case(
        8,
        "float[n,2,3] start, float[n,m,2,3] x",
        f"y, y1 = Scan<num_scan_inputs=1, {RUNNING_SUM}>(lengths, start, x)",
        [ints("lengths", 1, 2)],
        lowest=8,
        highest=8,
        feeds=[{"n": 2, "m": 2}],
    ),
    Case(
        16,
        "float[n,4] start, float[n,4,m] x",
        f"""y, y1 = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[-2],
        scan_output_directions=[1], {RUNNING_SUM}>(start, x)""",
        lowest=9,
    ),
    Case(
        13,
        X,
        """y = Loop(trips, "") <body = b (int64 i, bool go) => (bool on, float[] out) {
            on = Identity(go)  out = Softmax<axis=0>(x) }>""",
        ["int64 trips = {2}"],
    ),
    Case(
        7,
        X,
        """y = Loop(trips, "", x) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w) {
            on = Identity(go)  w = Softmax(v) }>""",
        ["int64 trips = {2}"],
    ),
    Case(
        11,
        "bool c",
        """y = If(c) <then_branch = t () => (float[1] a) { a = Constant<value=float[1]{1}>() },
        else_branch = e () => (float[2] b) { b = Constant<value=float[2]{1, 2}>() }>""",
        lowest=11,
    ),
    Case(
        17,
        X,
        """s = SplitToSequence(x)  same = Identity(s)
        t = SequenceMap<body = b (float[] item, float[] whole) => (float[] out) {
            sum = Add(item, whole)  out = Softmax<axis=1>(sum) }>(same, x)
        y = ConcatFromSequence<axis=0>(t)""",
        lowest=13,
    ),
    Case(
        16,
        X,
        "s = SplitToSequence(x)  same = Identity(s)  y = ConcatFromSequence<axis=1>(same)",
        lowest=11,
    ),
    Case(
        18,
        X,
        "o = Optional(x)  y = OptionalGetElement(o)  y1 = OptionalHasElement(o)  "
        "y2 = OptionalHasElement(x)",
    ),
]
