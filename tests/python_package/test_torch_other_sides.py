"""A trace's condition is dropped only if its other side is tried, and makes no difference."""

import pytest
from conditions_support import ROWS, assert_checked, assert_free, ramp
from torch_support import MARKS, nn, torch

pytestmark = MARKS
F = nn.functional


def refuses_long(x):
    if x.size(0) > 100:
        raise ValueError(f"{len(x)} rows are too many for {x.shape}")
    assert x.size(0) != 50
    return x + 1


def has_a_message(x):
    torch._assert(x.dim() == 2, f"expected a matrix, got {x.shape}")
    return x + 1


def counts_in_place(x):
    rows = count = x.size(0)
    count += 1
    return x * rows / count


def wastes_a_length(x):
    rows = len(x)
    result = torch.zeros((rows, 3))
    if torch.jit.is_tracing():
        return x + 1
    result[:] = x + 1
    return result


def attends(x):
    x = x[None]
    return F.scaled_dot_product_attention(x, x, x, is_causal=bool(x.size(1) > 1))


HARMLESS = {
    "arithmetic": lambda x: x.reshape(x.size(0) * 3) / torch.numel(x),
    "arguments": lambda x: (
        x[: x.size(0) - 1].sum() + x[x.size(0) - 1] + torch.arange(x.size(0)).sum()
    ),
    "a fixed axis": lambda x: sum(x[:, i] for i in range(x.size(1))) + sum(x.t()),
    "equal sizes": lambda x: x * 2 if x.shape == x.relu().shape else x,
    "algebra": lambda x: x * 2 if torch.cat([x, x]).size(0) % 2 == 0 else x,
    "bounds": lambda x: x * 2 if x[:8].size(0) <= 8 else x,
    "a fixed squeeze": lambda x: x[:, :1].squeeze(1),
    "a constant": lambda x: x * torch.arange(4).sum().item(),
    "the same graph": lambda x: x + 1 if x.size(0) > 3 or x.size(0) % 2 else x.add(1),
    "a raise": refuses_long,
    "a message": has_a_message,
    "a count": counts_in_place,
    "a length for nothing": wastes_a_length,
    "one size": attends,
    "one size, not 1": lambda x: x * 1 if x.size(0) != 7 else x + 0,
    "an empty input": lambda x: x.sum(0) if x.numel() else torch.zeros(3),
}


@pytest.mark.parametrize("function", HARMLESS.values(), ids=HARMLESS)
def test_a_condition_that_makes_no_difference_costs_nothing(function):
    assert_free(function, ramp(4), [ramp(1), ramp(2), ramp(7)], dynamic_axes=ROWS)


def needs_both(x):
    is_long = bool(x.size(0) > 5)
    is_odd = bool(x.size(0) % 2)
    return x * 2 if is_long and is_odd else x + 1


def raises_only_if_told_a_lie(x):
    if x.size(0) > 5:
        x = x[:5]
        assert x.size(0) == 5
    return x + 1


def fails_only_if_told_a_lie(x):
    if x.size(0) > 5:
        x = x[5]
    return x + 1


def sizes_a_result(x):
    rows = len(x)
    ones = torch.ones(rows, 3)
    return ones.sum() + x


def sizes_and_decides(x):
    rows = len(x)
    torch.zeros(rows, 3)
    return x * 2 if rows > 5 else x + 1


def counts_pieces_if_told_a_lie(x):
    if x.size(0) > 5:
        assert len(x.split(5)) > 1
        x = x * 2
    return x + 1


def raises_only_while_traced(x):
    if x.size(0) > 5:
        assert isinstance(x.size(0), int)
        x = x * 2
    return x + 1


def never_ends_if_told_a_lie(x):
    n = x.size(0) // 5
    while n != 0:
        n, x = n - 1, x + 1
    return x + 1


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (needs_both, 1),
        (sizes_a_result, 1),
        (sizes_and_decides, 1),
        (raises_only_if_told_a_lie, 1),
        (fails_only_if_told_a_lie, 1),
        (counts_pieces_if_told_a_lie, 1),
        (raises_only_while_traced, 1),
        (never_ends_if_told_a_lie, 2),
    ],
)
def test_another_side_is_followed_to_its_end(function, line):
    assert_checked(function, ramp(4), ramp(7), line, dynamic_axes=ROWS)


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x: x * 2 if x.size(0) > 1 else x + 0, 1),
        (lambda x: x.clamp(max=99) if x.size(0) > 1 else x + 0, 1),
        (lambda x: x + 0 if x.size(0) > 1 or x.max() < 1e9 else x * 2, 1),
        (lambda x: x.clamp(max=1e5) if x.size(0) > 1 else x + 0, 1),
        (lambda x: x.masked_fill(x == 7, 0) if x.size(0) > 1 else x + 0, 1),
        (lambda x: x.nan_to_num() if x.size(0) > 1 else x + 0, 1),
        (lambda x: F.pad(x * 2 if x.size(0) > 1 else x, (0, 1), value=-1e30), 1),
        (lambda x: x.sum(0) if x.size(0) else torch.ones(3), 0),
        (lambda x: x[:6] if x.size(0) >= 6 else x + 0, 7),
    ],
)
def test_an_example_that_agrees_by_chance_clears_no_condition(function, other):
    assert_checked(function, torch.zeros(4, 3), ramp(other), dynamic_axes=ROWS)


def matters_only_on_the_edge(x):
    is_long = bool(x.size(0) > 99)
    if x.size(1) > 1:
        return x + 0
    return x * 2 if is_long else x * 1


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x + 0 if x.size(1) > 1 else x.flip(0), 0),
        (lambda x: x + 0 if x.size(1) > 1 else x[:64], 0),
        (matters_only_on_the_edge, 1),
    ],
)
def test_a_single_size_must_agree_at_other_sizes_of_other_axes(function, line):
    assert_checked(function, ramp(1), ramp(100, 1), line, dynamic_axes={"x": [0, 1]})


def test_a_loop_over_an_empty_example_is_checked():
    assert_checked(lambda x: x.sum(0) + sum(x), ramp(0), ramp(2), dynamic_axes=ROWS)
