"""Skips what cannot run against the system's packages: no ONNX Runtime, or an older ONNX."""

import importlib.abc
import importlib.util
import sys
from pathlib import Path

import onnx
import pytest


class SkipWithoutRuntime(importlib.abc.MetaPathFinder):
    """Asked last, so only where ONNX Runtime is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "onnxruntime":
            pytest.skip("it needs ONNX Runtime", allow_module_level=True)


HAS_RUNTIME = importlib.util.find_spec("onnxruntime") is not None
if not HAS_RUNTIME:
    sys.meta_path.append(SkipWithoutRuntime())

# They use the text syntax, the printer or the Python helpers of a newer ONNX than Debian 12's.
NEED_NEWER_ONNX = (
    "test_check.py",
    "test_custom_pass.py::test_the_pass_makes_way_for_the_rule",
    "test_debugging.py",
    "test_hostile_names.py::test_failures_and_their_report",
    "test_hostile_names.py::test_file_names",
    "test_hostile_names.py::test_reduce_hands_its_command_one_argument",
    "test_hostile_names.py::test_tables_and_listings",
    "test_large_weights.py::test_the_weights_are_exact_on_any_number_of_threads",
    "test_limits.py::test_a_killed_run_leaves_a_usable_model",
    "test_limits.py::test_nothing_recurses_along_data_edges",
    "test_limits.py::test_weights_do_not_become_resident",
    "test_lost_data.py::test_no_output_replaces_any_other_input[opt text.onnxtxt",
    "test_onnx_files.py",
    "test_onnx_round_trip.py::test_all_fields_survive",
    "test_onnx_round_trip.py::test_fields_that_onnx_does_not_define",
    "test_onnx_round_trip.py::test_text_",
)
HAS_OLDER_ONNX = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 22)


class SkippedFile(pytest.Module):
    def collect(self) -> list[pytest.Item]:
        pytest.skip("it needs a newer ONNX", allow_module_level=True)


def pytest_pycollect_makemodule(
    module_path: Path, parent: pytest.Collector
) -> pytest.Module | None:
    if HAS_OLDER_ONNX and module_path.name in NEED_NEWER_ONNX:
        return SkippedFile.from_parent(parent, path=module_path)
    return None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs_runtime: the command must load ONNX Runtime")
    config.addinivalue_line("markers", "needs_opset(n): ONNX must be new enough to have opset n")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("needs_runtime") and not HAS_RUNTIME:
        pytest.skip("it needs ONNX Runtime")
    for marker in item.iter_markers("needs_opset"):
        if onnx.defs.onnx_opset_version() < marker.args[0]:
            pytest.skip(f"it needs an ONNX that has opset {marker.args[0]}")
    if HAS_OLDER_ONNX and f"{item.path.name}::{item.name}".startswith(NEED_NEWER_ONNX):
        pytest.skip("it needs a newer ONNX")
