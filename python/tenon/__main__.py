"""The `tenon` command."""

import contextlib
import os
import signal
import sys

from ._loader import load_onnx_runtime, native
from ._registry import CommandPlugins


def may_run_models(argument: str) -> bool:
    # A reproducer, which is a .tir file, may ask for the check itself.
    is_check = argument in ("--check", "--explore", "diff", "reduce") or argument.endswith(".tir")
    return is_check or "float16" in argument


def main() -> int:
    # Python's handlers would wait until the work is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if any(map(may_run_models, sys.argv[1:])):
        with contextlib.suppress(ImportError):  # the command says so, if it needs it
            load_onnx_runtime()
    return native.main([os.fsencode(argument) for argument in sys.argv[1:]], CommandPlugins())


if __name__ == "__main__":
    sys.exit(main())
