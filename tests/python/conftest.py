from pytest_skips import pytest_configure, pytest_pycollect_makemodule, pytest_runtest_setup

__all__ = ["pytest_configure", "pytest_pycollect_makemodule", "pytest_runtest_setup"]
