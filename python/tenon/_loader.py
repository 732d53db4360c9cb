"""Finds the compiled code: the extension module, and ONNX Runtime."""

import importlib.util
from pathlib import Path

__all__ = ["find_onnx_runtime", "load_onnx_runtime", "native"]


def load_library(name: str | Path) -> None:
    import ctypes

    ctypes.CDLL(str(name))


try:
    from . import _native as native
except ImportError as error:
    # A wheel brings the C++ runtime of its compiler, in case the system's is older or missing.
    fallback = sorted(Path(__file__).parent.glob("_libs/fallback/*"))
    if not any(library.name in str(error) for library in fallback):
        raise
    try:
        for library in fallback:
            load_library(library)
        from . import _native as native
    except (ImportError, OSError):
        raise ImportError(
            "this process has loaded an older C++ runtime than Tenon was built with: import tenon "
            "before other compiled packages, or build its wheel with this system's compiler"
        ) from error


def find_onnx_runtime() -> str:
    """The library of the package onnxruntime, or else the name of the system's."""
    spec = importlib.util.find_spec("onnxruntime")
    folders = spec.submodule_search_locations if spec else None
    packaged = [path for f in folders or () for path in Path(f).glob("capi/libonnxruntime.so*")]
    return str(packaged[0]) if packaged else "libonnxruntime.so.1"


def load_onnx_runtime() -> str:
    """Loads that library. Returns its name."""
    name = find_onnx_runtime()
    try:
        load_library(name)
    except OSError as error:
        raise ImportError(
            f"comparing results needs ONNX Runtime: install the package onnxruntime ({error})",
            name="onnxruntime",
        ) from None
    return name
