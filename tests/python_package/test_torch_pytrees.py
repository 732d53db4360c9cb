"""Inputs and outputs of classes that are registered as pytrees, and nested lists in scripts."""

import collections
import dataclasses

import pytest
from support import names
from torch_support import MARKS, assert_close, assert_exact, results, torch

import tenon

pytree = torch.utils._pytree
pytestmark = MARKS


class Pair:
    def __init__(self, first, second, label):
        self.first, self.second, self.label = first, second, label


class NamedPair(Pair):
    pass


@dataclasses.dataclass
class DataPair:
    first: object
    second: object
    label: str


def with_keys(pair):
    keys = pytree.GetAttrKey("a"), pytree.MappingKey("b")
    return list(zip(keys, [pair.first, pair.second], strict=True)), pair.label


for kind in Pair, NamedPair, DataPair:
    pytree.register_pytree_node(
        kind,
        lambda pair: ([pair.first, pair.second], pair.label),
        lambda items, label, kind=kind: kind(*items, label),
        flatten_with_keys_fn=with_keys if kind is NamedPair else None,
    )


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs"),
    [
        (Pair, ["x.0", "x.1.0"], ["output.0", "output.1.k"]),
        (NamedPair, ["x.a", "x.b.0"], ["a", "b.k"]),
        (DataPair, ["x.first", "x.second.0"], ["first", "second.k"]),
    ],
)
def test_a_registered_class(kind, inputs, outputs):
    def function(x):
        assert type(x) is kind and x.label == "in"
        return kind(x.first + x.second[0], {"k": x.first * 2}, "out")

    model = tenon.from_torch(function, kind(torch.ones(2), [torch.ones(2)], "in"), check=True)
    assert (names(model.graph.input), names(model.graph.output)) == (inputs, outputs)
    a, b = torch.randn(2), torch.randn(2)
    assert_exact(results(model, a, b)[outputs[0]], a + b)


def test_namedtuples_deques_and_pytorchs_own_results():
    point = collections.namedtuple("point", "u v")

    def function(x):
        return point(x.u.max(0), collections.deque([x.v.pop() + 1]))

    x = point(torch.randn(2, 2), collections.deque([torch.ones(2)]))
    model = tenon.from_torch(function, x, check=True)
    assert names(model.graph.input) == ["x.0", "x.1.0"]
    assert names(model.graph.output) == ["output.0.0", "output.0.1", "output.1.0"]
    assert len(x.v) == 1


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_decoder_with_a_cache():
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.executorch import register_dynamic_cache_export_support

    register_dynamic_cache_export_support()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    net = transformers.LlamaForCausalLM(config).eval()
    with torch.no_grad():
        cache, other = (net(torch.tensor([ids])).past_key_values for ids in ([1, 2], [5, 7]))
    ids = torch.tensor([[3]])
    model = tenon.from_torch(net, ids, example_kwargs={"past_key_values": cache}, check=True)
    assert cache.get_seq_length() == 2
    got = results(model, ids, other.layers[0].keys, other.layers[0].values)
    assert_close(got["logits"], net(ids, past_key_values=other).logits)
    assert_close(got["past_key_values.key_cache.0_"], other.layers[0].keys)


def test_a_nested_tensor_in_a_script():
    def function(x):
        size = x.size(0)
        rows = [[1.5, 2.0]]
        rows.append([float(size), 0.0])
        whole = torch.tensor([[[1, size]], [[3, 4]]])
        return torch.tensor(rows), whole, torch.as_tensor([[True], [False]], dtype=torch.half)

    model = tenon.from_torch(torch.jit.script(function), torch.ones(2), dynamic_axes={"x": [0]})
    x = torch.ones(5)
    for got, expected in zip(results(model, x).values(), function(x), strict=True):
        assert_exact(got, expected)
