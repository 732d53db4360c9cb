"""Motifs whose result is wrong if a name or a declared shape is taken on trust."""

from onnx import helper

from builder import F32, I64, Builder, Dim, Value, element_type, motif
from motifs_sizes import computed_reshape, join, size_of, sizes_of


@motif(opset=11, weight=1.5)
def sizes_of_two_inputs(g: Builder) -> Value:
    """The file may give both sizes one name."""
    a, b = (g.input(F32, [g.prefix + name, 2]) for name in "nm")
    first, second = size_of(g, a, 0), size_of(g, b, 0)
    match g.between(0, 3):
        case 0:
            return g.op(g.one_of("Sub", "Mul"), first, second)
        case 1:
            return g.op("Equal", first, second, dtype="bool")
        case 2:
            rows = g.value(F32, [g.unknown(), 2])
            g.node("Slice", [a, g.constant([0]), second, g.constant([0])], [rows])
            return g.offer(rows)
    column = g.op("ReduceSum", a, dims=[1, 2], axes=[0])
    return g.op("Expand", column, join(g, [second, 2]), dims=b.dims)


@motif(opset=11, weight=1.5)
def stale_declaration(g: Builder) -> Value:
    """The file declares the sizes that its exporter saw, often after an unknown operator."""
    columns: list[Dim] = [g.prefix + "m", 2]
    x = g.input(F32, [g.prefix + "n", g.one_of(*columns), 3])
    y = (
        g.op(g.one_of("SampleOp", "SampleOp", "Gelu"), x, domain="com.microsoft")
        if g.chance(0.7)
        else g.op("Neg", x)
    )
    if g.depth == 0:
        seen = [size if isinstance(size, int) else g.one_of(1, 2, x.dims[0]) for size in y.dims]
        g.declared.append(helper.make_tensor_value_info(y.name, element_type(F32), seen))
    if g.chance(0.3):
        return g.op("Size", y, dims=[], dtype=I64)
    sizes = sizes_of(g, y)
    return computed_reshape(g, y, [sizes[1], sizes[0], 3], [x.dims[1], x.dims[0], 3])
