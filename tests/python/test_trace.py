"""`tenon opt --trace` writes a timeline whose spans nest as the pipeline does."""

import json
from pathlib import Path
from typing import Any

from command import FAULTY_PASSES, ROOT, tenon

MODEL = ROOT / "examples" / "models" / "encoder.onnxtxt"


def trace(folder: Path, *flags: object, status: int = 0) -> list[dict[str, Any]]:
    path = folder / "trace.json"
    tenon("opt", MODEL, "-o", folder / "out.onnx", "--trace", path, *flags, status=status)
    events: list[dict[str, Any]] = json.loads(path.read_text())["traceEvents"]
    assert all(event["ph"] == "X" for event in events)
    return events


def paths(events: list[dict[str, Any]]) -> list[str]:
    """Each span's name after those of the spans around it, told by their times alone."""
    found = []
    around: list[tuple[str, int]] = []
    for event in events:
        start = round(event["ts"] * 1000)
        end = start + round(event["dur"] * 1000)
        around = [(name, until) for name, until in around if until > start]
        assert all(end <= until for _, until in around)
        around.append((event["name"], end))
        found.append("/".join(name for name, _ in around))
    return found


def test_spans_nest_as_the_pipeline_does(tmp_path: Path) -> None:
    events = trace(tmp_path, "--passes", "dce,repeat(repeat(peephole))")
    expected = ["read", "verify input", "dce", "dce/verify", "repeat"]
    for outer, inner_rounds in [(1, [1, 2]), (2, [1])]:
        expected += [f"repeat/round {outer}", f"repeat/round {outer}/repeat"]
        for inner in inner_rounds:
            place = f"repeat/round {outer}/repeat/round {inner}"
            expected += [place, f"{place}/peephole", f"{place}/peephole/verify"]
    assert paths(events) == [*expected, "write"]
    edits = [event["args"]["edits"] for event in events if event["name"] == "peephole"]
    assert edits[0] > 0
    assert edits[1:] == [0, 0]


def test_verifying_at_the_end_has_its_span(tmp_path: Path) -> None:
    events = trace(tmp_path, "--passes", "dce", "--verify", "end")
    assert paths(events)[-2:] == ["verify output", "write"]


def test_a_failed_run_is_traced_up_to_its_failure(tmp_path: Path) -> None:
    flags = ["--load-plugin", FAULTY_PASSES, "--passes", "dce,index-past-end,cse"]
    events = trace(tmp_path, *flags, status=3)
    assert paths(events) == ["read", "verify input", "dce", "dce/verify", "index-past-end"]
    assert [event["name"] for event in events if "failed" in event["args"]] == ["index-past-end"]


def test_a_trace_that_cannot_be_written_is_an_error(tmp_path: Path) -> None:
    flags = ["-o", tmp_path / "out.onnx", "--trace", tmp_path / "missing" / "trace.json"]
    assert "trace.json" in tenon("opt", MODEL, *flags, status=1).stderr
    faulty = ["--load-plugin", FAULTY_PASSES, "--passes", "index-past-end"]
    assert "trace.json" in tenon("opt", MODEL, *flags, *faulty, status=3).stderr
