"""What Python reads from a tensor's layout is a condition on the sizes that decide it."""

import itertools

import pytest
from conditions_support import ROWS, assert_checked, assert_free, assert_stops, convert, ramp
from torch_support import MARKS, assert_close, nn, results, torch

pytestmark = MARKS
BOTH = {"x": [0, 1]}


def branching_on(view, **options):
    return lambda x: x * 2 if view(x).is_contiguous(**options) else x + 1


VIEWS = {
    "t": lambda x: x.t(),
    "permute": lambda x: x[None].permute(2, 0, 1),
    "columns": lambda x: x[:, :2],
    "every other row": lambda x: x[::2],
    "every other column": lambda x: x.relu()[:, ::2],
    "chunk": lambda x: torch.cat([x, x], 1).split([x.size(1)] * 2, 1)[1],
    "select": lambda x: x[..., None].repeat(1, 1, 2).select(-1, 0),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("example", [ramp(4), ramp(1, 1)], ids=["large", "single"])
def test_a_model_runs_just_where_a_view_is_as_contiguous_as_it_was(view, example):
    function = branching_on(view)
    model, _ = convert(function, example, dynamic_axes=BOTH)
    for x in itertools.starmap(ramp, [(1, 1), (1, 3), (2, 1), (2, 2), (3, 5), (0, 3)]):
        if view(x).is_contiguous() == view(example).is_contiguous():
            assert_close(results(model, x)["output"], function(x))
        else:
            assert_stops(model, function, 0, x)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.t() * 2,
        lambda x: x[:1].expand(x.size(0), 3),
        lambda x: x.clone().t_(),
        lambda x: x.t().view(3, 1, -1),
    ],
)
def test_a_layout_that_is_not_followed_holds_its_sizes(view):
    assert_checked(branching_on(view), ramp(4), ramp(1), dynamic_axes=ROWS)
    assert_free(branching_on(view), ramp(4), [-ramp(4)])


def test_a_copy_that_the_example_does_not_need_proves_nothing():
    function = branching_on(lambda x: (y := x.t(), y.contiguous())[0])
    assert_checked(function, ramp(1), ramp(4), dynamic_axes=ROWS)


def test_sizes_that_must_be_1_together_are_tried_together():
    def function(x):
        return x * 2 if x.numel() == 1 else x + 1

    assert_checked(function, ramp(4), ramp(1, 1), line=1, dynamic_axes=BOTH)


def test_channels_last():
    function = branching_on(lambda x: x[None, :, :, None], memory_format=torch.channels_last)
    model = assert_checked(function, ramp(4), ramp(1), dynamic_axes=ROWS)
    assert_close(results(model, ramp(2))["output"], function(ramp(2)))


@pytest.mark.parametrize(
    "function", [lambda x: x[:, :2] * x[:, :2].stride(0), lambda x: x * x[1, 0].storage_offset()]
)
def test_the_strides_of_a_view_hold_the_sizes_of_its_base(function):
    assert_checked(function, ramp(2), ramp(2, 4), dynamic_axes={"x": [1]})


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: (x.relu() + x.sum(0)).add_(1).view(-1),
        lambda x: x.t().contiguous(),
        lambda x: nn.functional.linear(x.t().t(), torch.ones(2, 3)),
        lambda x: nn.functional.conv1d(x[:, None], torch.ones(2, 1, 2)),
        lambda x: x[1:],
    ],
)
def test_what_is_contiguous_at_every_size_is_not_checked(view):
    assert_free(branching_on(view), ramp(4), [ramp(1), ramp(2)], dynamic_axes=ROWS)


def copied_if_need_be(y):
    return y if y.is_contiguous() else y.contiguous()


def asserted(y):
    assert not y.is_contiguous()
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: copied_if_need_be(x.t()) + 1,
        lambda x: copied_if_need_be(x.t() * 2) + 1,
        lambda x: asserted(x.t() * 2) + 1,
        lambda x: x.t().view(-1) if x.t().is_contiguous() else x.t().reshape(-1),
    ],
)
def test_a_branch_that_makes_no_difference_is_not_checked(function):
    assert_free(function, ramp(4), [ramp(2), ramp(5)], dynamic_axes=ROWS)


@pytest.mark.parametrize(
    "ask",
    [
        lambda aten, x: aten.is_contiguous(x.t()),
        lambda aten, x: aten.is_contiguous.memory_format(x[None, :, :, None], torch.channels_last),
        lambda aten, x: aten.sym_is_contiguous(x.t()),
        lambda aten, x: aten.is_non_overlapping_and_dense(x[:, :2]),
    ],
)
def test_a_raw_operator_reads_the_layout_too(ask):
    def function(x):
        return x * 2 if ask(torch.ops.aten, x) else x + 1

    model, _ = convert(function, ramp(4), dynamic_axes=ROWS)
    assert_close(results(model, ramp(4))["output"], function(ramp(4)))
    with pytest.raises(Exception, match=r"tenon\.check"):
        results(model, ramp(1))
