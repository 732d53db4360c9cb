"""`from_torch` and a module's state: training mode, writes, and leaving it untouched."""

import copy
import types

import numpy as np
import pytest
from support import names
from torch_support import MARKS, assert_close, assert_exact, nn, results, torch

import tenon

pytestmark = MARKS


@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_a_module_in_training_converts_as_in_eval_and_stays_in_training(compile_it):
    plain = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU().eval())
    module, x = compile_it(plain), torch.randn(4, 3) + 5
    before = copy.deepcopy(module.state_dict())
    graph = str(getattr(module, "graph", ""))
    model = tenon.from_torch(module, x, check=True)
    assert [each.training for each in module.modules()] == [True, True, True, False]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert str(getattr(module, "graph", "")) == graph
    assert_close(results(model, x)["output"], plain.eval()(x))


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
def test_a_trace_made_in_training_is_refused(layer):
    x = torch.randn(4, 3)
    with pytest.raises(tenon.ModelError, match="training"):
        tenon.from_torch(torch.jit.trace(layer, x, check_trace=False), x)


@pytest.mark.parametrize("fails", [False, True])
def test_a_module_that_changes_itself_is_left_untouched(fails):
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(2))
            self.register_buffer("steps", torch.ones(2))
            self.calls, self.history = 0, []

        def forward(self, x):
            self.calls += 1
            self.history.append(x)
            self.cache = torch.rand(1)
            self.steps += 1
            self.scale.mul_(2)
            if fails:
                raise KeyError("the module's own")
            return x.add_(self.steps) * self.scale

    module, x = Restless(), torch.zeros(2)
    view, random = module.steps.numpy(), torch.get_rng_state()
    if fails:
        with pytest.raises(KeyError, match="the module's own"):
            tenon.from_torch(module, x)
    else:
        with pytest.warns(tenon.TenonWarning):
            model = tenon.from_torch(module, x, check=True)
        assert results(model, x)["output"].tolist() == [4, 4]
    assert (module.calls, module.history, hasattr(module, "cache")) == (0, [], False)
    assert (module.steps.tolist(), module.scale.tolist(), x.tolist()) == ([1, 1], [1, 1], [0, 0])
    assert module.training and module.scale.requires_grad and torch.is_grad_enabled()
    assert np.shares_memory(view, module.steps.numpy())
    assert torch.equal(random, torch.get_rng_state())


def test_a_scripted_part_that_keeps_state_is_refused_and_left_untouched():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.seen, self.last = 0, [1.5], torch.zeros(2)

        def forward(self, x):
            self.calls += 1
            self.seen.append(2.5)
            self.last = x + self.last
            return self.last * self.calls

    part = torch.jit.script(Counter())
    with pytest.raises(tenon.ModelError, match="assigns to its attribute 'calls'"):
        tenon.from_torch(nn.Sequential(part), torch.ones(2))
    assert (part.calls, list(part.seen), part.last.tolist()) == (0, [1.5], [0, 0])


def test_a_module_made_in_inference_mode():
    with torch.inference_mode():
        module, x = nn.Linear(2, 2), torch.ones(1, 2)
        inside = tenon.from_torch(module, x, check=True)
    assert tenon.from_torch(module, x, check=True).graph.initializer == inside.graph.initializer


def test_a_function_may_call_modules_that_it_names():
    net, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(3, 2)
    model = tenon.from_torch(lambda x: net(x) + 1, x)
    assert net.training and net[1].num_batches_tracked == 0
    assert "net.0.weight" in names(model.graph.initializer)
    assert_close(results(model, x)["output"], net.eval()(x) + 1)


def test_an_unknown_object_may_hold_no_tensor_and_is_left_untouched():
    def function(x, cache):
        cache.seen.append(x)
        return x * cache.gain

    x, cache = torch.ones(2), types.SimpleNamespace(gain=3, seen=[])
    assert_exact(results(tenon.from_torch(function, (x, cache)), x)["output"], x * 3)
    assert cache.seen == []
    cache.seen += [cache, types.SimpleNamespace(key=x)]
    with pytest.raises(tenon.UsageError, match="'cache' is a SimpleNamespace that holds tensors"):
        tenon.from_torch(function, (x, cache))


class Moody(nn.Module):
    def forward(self, x):
        return x + (1 if self.training else 2)


def test_an_overridden_train_has_the_last_word():
    class Stubborn(nn.Sequential):
        def train(self, mode=True):
            self.training = mode
            return self

    module, x = Stubborn(Moody()), torch.ones(2)
    with pytest.raises(tenon.ModelError, match=r"Stubborn overrides .* call eval\(\) first"):
        tenon.from_torch(module, x)
    assert_exact(results(tenon.from_torch(module.eval(), x), x)["output"], module(x))


@pytest.mark.parametrize(
    "net", [Moody(), Moody().eval(), nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False).eval()]
)
def test_a_module_that_is_reached_indirectly_keeps_its_mode(net):
    nets, x, was_training = [net], torch.randn(3, 2), net.training
    model = tenon.from_torch(lambda x: nets[0](x), torch.ones(3, 2), check=True)
    assert net.training == was_training and all(p.requires_grad for p in net.parameters())
    assert_close(results(model, x)["output"], net(x))


GLOBAL_LAYER = nn.Linear(2, 2)


def test_modules_and_parameters_that_are_not_registered():
    class Loose(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.layers = [nn.Linear(2, 2), nn.Linear(2, 2), nn.LazyLinear(2)]
            self.layers[0].weight = self.weight
            self.gains = {"a": nn.Parameter(torch.randn(2))}

        def forward(self, x):
            y = self.layers[0](self.layers[0](x)) @ self.layers[1].weight
            return GLOBAL_LAYER(Moody()(y * self.gains["a"])) + super().forward(x)

    module, x = Loose(), torch.randn(3, 2)
    assert_close(results(tenon.from_torch(module, -x, check=True), x)["output"], module(x))


def test_a_module_that_is_reached_indirectly_is_left_untouched():
    nets, x = [nn.BatchNorm1d(2), torch.jit.script(nn.ReLU())], torch.randn(3, 2)
    with pytest.raises(tenon.ModelError, match="training mode"):
        tenon.from_torch(lambda x: nets[0](x), x)
    assert nets[0].num_batches_tracked == 0 and not nets[0].running_mean.any()
    with pytest.raises(tenon.ModelError, match="a compiled ReLU is called that is no submodule"):
        tenon.from_torch(lambda x: nets[1](x), x)


class Shared(nn.Module):
    __constants__ = ("writes",)

    def __init__(self, view, writes):
        super().__init__()
        self.register_buffer("whole", torch.ones(2, 2))
        self.register_buffer("view", view(self.whole))
        self.plain = torch.ones(2)
        self.writes = writes

    def forward(self, x):
        if self.writes:
            self.view.add_(x)
            self.plain.mul_(x)
        return self.whole * self.view + self.plain


@pytest.mark.parametrize("compile_it", [lambda module: module, torch.jit.script])
def test_a_write_is_seen_through_a_tied_weight_and_refused_through_an_overlapping_one(compile_it):
    x = torch.tensor([2.0, 3.0])
    tied = Shared(torch.detach, writes=True)
    with pytest.warns(tenon.TenonWarning, match="torch-write-outside"):
        model = tenon.from_torch(compile_it(tied), x, check=True)
    assert_exact(results(model, x)["output"], tied(x))
    with pytest.raises(tenon.ModelError, match="'whole' and 'view' overlap in memory"):
        tenon.from_torch(compile_it(Shared(lambda whole: whole[1], writes=True)), x)
    only_read = Shared(lambda whole: whole[1], writes=False)
    assert_exact(results(tenon.from_torch(compile_it(only_read), x), x)["output"], only_read(x))
