"""Writes the archives of `torch.export.save` without PyTorch."""

import io
import json
import zipfile

import numpy as np

DTYPES = {"int32": 4, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bool": 12}
LEAF = {"type": None, "context": None, "children_spec": []}
EXAMPLE_SIZE = 6


def size(value):
    """A number, or a formula of symbols such as "2*s0"."""
    if isinstance(value, int):
        return {"as_int": value}
    return {"as_expr": {"expr_str": value, "hint": {"as_int": EXAMPLE_SIZE}}}


def meta(sizes, dtype="float32", **more):
    return {"dtype": DTYPES[dtype], "sizes": [*map(size, sizes)], **more}


class Name(str):
    """A value of a graph."""

    kind = "tensor"


def argument(value):
    if isinstance(value, Name):
        is_tensor = value.kind == "tensor"
        return {f"as_{value.kind}": {"name" if is_tensor else "as_name": value}}
    if isinstance(value, Graph):
        return {"as_graph": {"graph": value.json()}}
    if isinstance(value, list):
        if any(isinstance(item, Name) and item.kind == "tensor" for item in value):
            return {"as_tensors": [{"name": item} for item in value]}
        return {"as_sym_ints": [{"as_name" if type(i) is Name else "as_int": i} for i in value]}
    if isinstance(value, dict):
        return value
    kinds = {bool: "bool", int: "int", float: "float", str: "string"}
    return {"as_none": True} if value is None else {f"as_{kinds[type(value)]}": value}


def tree(value):
    if isinstance(value, dict):
        keys, items = json.dumps(list(value)), value.values()
        return {"type": "builtins.dict", "context": keys, "children_spec": [*map(tree, items)]}
    if isinstance(value, tuple):
        return {"type": "builtins.tuple", "context": "null", "children_spec": [*map(tree, value)]}
    return LEAF


def leaves(value):
    if not isinstance(value, dict | tuple):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves(item)]


class Graph:
    """A type is a list of sizes, a TensorMeta, or "sym_int", "sym_float" or "sym_bool"."""

    def __init__(self):
        self.inputs, self.nodes, self.outputs, self.tensors, self.count = [], [], (), {}, 0

    def value(self, type_):
        name = Name(f"v{self.count}")
        self.count += 1
        if isinstance(type_, str):
            name.kind = type_
        else:
            self.tensors[name] = type_ if isinstance(type_, dict) else meta(type_)
        return name

    def input(self, type_):
        self.inputs.append(self.value(type_))
        return self.inputs[-1]

    def call(self, target, types, /, *positional, **named):
        """`types` is that of the result, or a tuple with one for each."""
        results = [*map(self.value, types if isinstance(types, tuple) else [types])]
        given = [*(("", value) for value in positional), *named.items()]
        is_operator = target.startswith(("aten.", "higher_order.", "mine."))
        self.nodes.append(
            {
                "target": f"torch.ops.{target}" if is_operator else target,
                "inputs": [{"name": name, "arg": argument(value)} for name, value in given],
                "outputs": [*map(argument, results)],
            }
        )
        return tuple(results) if isinstance(types, tuple) else results[0]

    def returning(self, outputs):
        self.outputs = outputs
        return self

    def json(self):
        return {
            "inputs": [*map(argument, self.inputs)],
            "nodes": self.nodes,
            "outputs": [*map(argument, leaves(self.outputs))],
            "tensor_values": self.tensors,
        }


class Program(Graph):
    def __init__(self):
        super().__init__()
        self.specs, self.weights, self.entries, self.guards, self.ranges = [], {}, {}, [], {}
        self.arguments = {}

    def argument(self, name, types):
        """`types` may nest in tuples and dicts of them. A TensorMeta is no such dict."""

        def declare(type_):
            if isinstance(type_, tuple):
                return tuple(map(declare, type_))
            if isinstance(type_, dict) and "dtype" not in type_:
                return {key: declare(item) for key, item in type_.items()}
            self.specs.append({"user_input": {"arg": argument(value := self.input(type_))}})
            return value

        self.arguments[name] = declare(types)
        return self.arguments[name]

    def weight(self, name, array, storage=None):
        """`array` may be a view of `storage`, which is then saved once for all its views."""
        storage = array if storage is None else storage
        path = next(
            (k for k, v in self.entries.items() if v is storage), f"weight_{len(self.specs)}"
        )
        self.entries[path] = storage
        layout = meta(
            array.shape,
            array.dtype.name,
            strides=[size(stride // array.itemsize) for stride in array.strides],
            storage_offset=size((array.ctypes.data - storage.ctypes.data) // array.itemsize),
        )
        self.weights[name] = {"path_name": path, "use_pickle": False, "tensor_meta": layout}
        value = self.input(dict(layout))
        self.specs.append({"parameter": {"arg": {"name": value}, "parameter_name": name}})
        return value

    def document(self):
        signature = {
            "in_spec": json.dumps([1, tree((tuple(self.arguments.values()), {}))]),
            "out_spec": json.dumps([1, tree(self.outputs)]),
            "forward_arg_names": list(self.arguments),
        }
        outputs = [{"user_output": {}} for _ in leaves(self.outputs)]
        return {
            "graph_module": {
                "graph": self.json(),
                "signature": {"input_specs": self.specs, "output_specs": outputs},
                "module_call_graph": [{"signature": signature}],
            },
            "range_constraints": {
                key: {"min_val": least, "max_val": most}
                for key, (least, most) in self.ranges.items()
            },
            "schema_version": {"major": 8, "minor": 15},
            "guards_code": self.guards,
        }

    def files(self):
        return {
            "archive_format": "pt2",
            "byteorder": "little",
            "models/model.json": json.dumps(self.document(), separators=(",", ":")),
            "data/weights/model_weights_config.json": json.dumps({"config": self.weights}),
            "data/constants/model_constants_config.json": json.dumps({"config": {}}),
            **{f"data/weights/{path}": array.tobytes() for path, array in self.entries.items()},
        }


def save(file, files, folder="model/", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(folder + name, content)
    return file


def without_checksums(files):
    """As PyTorch can be told to save it."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr("model/" + name, content)
        for entry in archive.infolist():
            entry.CRC = 0
    return file.getvalue()


def affine():
    """x @ w.T + b"""
    p = Program()
    w = p.weight("fc.weight", np.arange(6, dtype=np.float32).reshape(2, 3))
    b = p.weight("fc.bias", np.array([10, 20], np.float32))
    x = p.argument("x", ["s0", 3])
    p.ranges["s0"] = 2, None
    return p.returning(p.call("aten.linear.default", ["s0", 2], input=x, weight=w, bias=b))


def unary(operator, sizes):
    g = Graph()
    return g.returning(g.call(f"aten.{operator}.default", sizes, self=g.input(sizes)))


def branch():
    """-x if x.sum() > 0 else abs(x)"""
    p = Program()
    x = p.argument("x", ["s0"])
    total = p.call("aten.sum.default", [], self=x)
    test = p.call("aten.gt.Scalar", meta([], "bool"), self=total, other=0)
    sides = unary("neg", ["s0"]), unary("abs", ["s0"])
    return p.returning(p.call("higher_order.cond", ["s0"], test, *sides, [x]))


def doubling():
    """Doubles x until its sum reaches 100."""
    test, body, p = Graph(), Graph(), Program()
    total = test.call("aten.sum.default", [], self=test.input([2]))
    test.returning(test.call("aten.lt.Scalar", meta([], "bool"), self=total, other=100))
    body.returning(body.call("aten.mul.Tensor", [2], self=body.input([2]), other=2))
    return p.returning(
        p.call("higher_order.while_loop", [2], test, body, [p.argument("x", [2])], [])
    )


def running_sum():
    """The sum of the rows of x and `start`, and each partial sum."""
    body, p = Graph(), Program()
    total = body.call("aten.add.Tensor", [2], self=body.input([2]), other=body.input([2]))
    start, x = p.argument("start", [2]), p.argument("x", ["s0", 2])
    body.returning((total, total))
    return p.returning(p.call("higher_order.scan", ([2], ["s0", 2]), body, [start], [x], []))


def guarded(*guards, least=2, most=None):
    p = Program()
    p.guards, p.ranges["s0"] = list(guards), (least, most)
    return p.returning(p.call("aten.neg.default", ["s0"], self=p.argument("x", ["s0"])))


def halving(*guards, least=2):
    """A convolution with the stride 2."""
    p = Program()
    p.guards, p.ranges = list(guards), {"s0": (2, None), "s1": (least, None)}
    w = p.weight("fc.weight", np.ones((2, 1, 3), np.float32))
    x = p.argument("x", ["s0", 1, "s1"])
    sizes = ["s0", 2, "FloorDiv(s1 - 1, 2)"]
    return p.returning(p.call("aten.conv1d.default", sizes, input=x, weight=w, stride=[2]))


def counted():
    """arange(n.item()), where the program asserts that n <= 4."""
    p = Program()
    n = p.call("aten.item.default", "sym_int", self=p.argument("n", meta([], "int64")))
    fits = p.call("_operator.le", "sym_bool", a=n, b=4)
    message = "Runtime assertion failed for expression u0 <= 4 on node 'le'"
    p.call("aten._assert_scalar.default", (), self=fits, assert_msg=message)
    return p.returning(p.call("aten.arange.default", meta(["u0"], "int64"), end=n))


def cached():
    """A mask as long as the cache and the new tokens together."""
    p = Program()
    state = p.argument("state", {"past": ["s0"], "new": (["s1"],)})
    mask = p.argument("mask", ["s2"])
    total = "L['state']['past'].size()[0] + L['state']['new'][0].size()[0]"
    p.guards = [f"{total} + ((-1)*L['mask'].size()[0]) <= 0", f"L['mask'].size()[0] <= {total}"]
    both = p.call("aten.cat.default", ["s0 + s1"], tensors=[state["past"], state["new"][0]])
    masked = p.call("aten.mul.Tensor", ["s2"], self=both, other=mask)
    return p.returning({"mask": masked, "more": (None, both)})


def strided():
    """Views of one storage."""
    p, storage = Program(), np.arange(24, dtype=np.float32).reshape(4, 6)
    views = {"whole": storage, "tied": storage, "turned": storage.T, "part": storage[1:, 2::2]}
    views["expanded"] = np.broadcast_to(storage[2], (3, 6))
    p.expected = views
    return p.returning({name: p.weight(name, view, storage) for name, view in views.items()})


def assorted():
    """Lists, sizes as operands, a write through a view, and a wrapper."""
    p = Program()
    x = p.argument("x", meta(["s0", 4], strides=[size(4), size(1)]))
    rows = p.call("aten.sym_size.int", "sym_int", self=x, dim=0)
    count = p.call("_operator.mul", "sym_int", a=rows, b=4)
    flat = p.call("aten.reshape.default", ["4*s0"], self=x, shape=[count])
    p.call("aten.mul_.Tensor", ["4*s0"], self=flat, other=2.0)
    halves = p.call("aten.chunk.default", (["s0", 2], ["s0", 2]), self=x, chunks=2, dim=1)
    p.nodes[-1]["outputs"] = [argument(list(halves))]
    negated = unary("neg", ["s0", 2])
    wrapper = "higher_order.wrap_with_set_grad_enabled"
    return p.returning(p.call(wrapper, ["s0", 2], False, negated, halves[1]))


EXAMPLES = (
    *(affine, assorted, branch, doubling, running_sum, counted, cached, strided),
    lambda: guarded("L['x'].size()[0] % 3 == 0", "math.floor(L['x'].size()[0] / 2) > 1", most=9),
    lambda: halving("(L['x'].size()[2] - 1) // 2 != 1", "L['x'].size()[2] <= 2147483647", least=5),
)
