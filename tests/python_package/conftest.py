import atexit
import ctypes
import gc

import pytest

# Under AddressSanitizer. While a function runs, what only its frame holds would seem lost, and the
# interpreter's end leaks by design.
if find_leaks := getattr(ctypes.CDLL(None), "__lsan_do_leak_check", None):
    atexit.register(find_leaks)
    # This runs first. What only a living module's arena holds would seem lost too.
    atexit.register(gc.collect)


@pytest.fixture
def torch_seed():
    pytest.importorskip("torch").manual_seed(0)
