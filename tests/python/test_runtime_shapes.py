"""Inferred shapes against ONNX Runtime's, on drawn nodes of every operator at every version.

TENON_SHAPE_DRAWS sets how many nodes are drawn for each version.
"""

import os
import re

import pytest

from command import ROOT
from shape_cases import MAKERS, disagreements, draw_case, run_all, versions

pytestmark = pytest.mark.needs_opset(27)

DRAWS = int(os.environ.get("TENON_SHAPE_DRAWS", "9"))
# There are few of these, and nothing else tests them.
DRAWS_FOR_ONNX = 4 * DRAWS

NATIVE = {
    op
    for source in (ROOT / "lib/onnx/shapes").glob("*.cc")
    for op in re.findall(r'\{"(\w+)", ', source.read_text())
}
LIST = (ROOT / "lib/onnx/schemas/compared.cc").read_text()
COMPARED = {(op, int(version)) for op, version in re.findall(r'\{"(\w+)", (\d+),', LIST)}


@pytest.fixture(scope="module")
def tallies(tmp_path_factory):
    """For each operator and version that the runtime ran."""
    cases = [
        draw_case(schema, seed)
        for schema in versions()
        if schema[1] in MAKERS
        for seed in range(DRAWS if schema[1] in NATIVE else DRAWS_FOR_ONNX)
    ]
    ran = [pair for pair in zip(cases, run_all(cases), strict=True) if pair[1] is not None]
    found = disagreements(ran, tmp_path_factory.mktemp("shapes"), NATIVE)
    return {schema[1:]: tally for schema, tally in found.items()}


def test_what_is_inferred_is_what_the_runtime_gives(tallies):
    assert [mismatch for tally in tallies.values() for mismatch in tally.mismatches] == []


def test_every_native_rule_is_drawn_and_gives_shapes(tallies):
    assert NATIVE - set(MAKERS) == set()
    native = [tally for (op, _), tally in tallies.items() if op in NATIVE]
    with_shapes = {op for (op, _), tally in tallies.items() if tally.ranks > 0}
    assert NATIVE & {op for op, _ in tallies} <= with_shapes | {"SequenceEmpty"}
    known = sum(tally.numbers + tally.symbolic for tally in native)
    assert known > 4 * sum(tally.unknown for tally in native)


def test_shapes_come_from_onnx_only_where_they_were_compared(tallies):
    with_shapes = {
        key for key, tally in tallies.items() if key[0] not in NATIVE and tally.ranks > 0
    }
    assert with_shapes == COMPARED
