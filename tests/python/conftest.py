"""Skips what cannot run against the system's packages: no ONNX Runtime, or an older ONNX."""

import importlib.abc
import importlib.util
import sys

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


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs_runtime: the command must load ONNX Runtime")
    config.addinivalue_line("markers", "needs_opset(n): ONNX must be new enough to have opset n")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("needs_runtime") and not HAS_RUNTIME:
        pytest.skip("it needs ONNX Runtime")
    for marker in item.iter_markers("needs_opset"):
        if onnx.defs.onnx_opset_version() < marker.args[0]:
            pytest.skip(f"it needs an ONNX that has opset {marker.args[0]}")
