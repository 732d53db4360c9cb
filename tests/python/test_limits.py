"""The checks of limits.py, at sizes that take a moment. Each asserts what it measures."""

import pytest

import limits
from command import BUILD, tenon

needs_plain_build = pytest.mark.skipif(BUILD.name == "asan", reason="the sanitizer takes memory")


@needs_plain_build
def test_weights_do_not_become_resident(tmp_path):
    limits.large_weights(tmp_path, mib=96, most=64 * limits.MIB)


def test_nothing_recurses_along_data_edges(tmp_path):
    limits.small_stack(tmp_path, nodes=10_000, stack=limits.MIB // 4)


@needs_plain_build
def test_nesting_past_the_limit_is_refused_in_little_memory(tmp_path):
    limits.deep_nesting(tmp_path, depth=20_000)


def test_a_killed_run_leaves_a_usable_model(tmp_path):
    limits.kills(tmp_path, times=10, mib=3)


def test_a_damaged_file_gives_a_model_or_a_message(tmp_path):
    limits.damaged_files(tmp_path, copies=15)


def test_a_model_past_2_gb_needs_external_data(tmp_path):
    limits.write_large_model(tmp_path / "in.onnx", 3, 2**28)
    flags = ["-o", tmp_path / "out.onnx", "--passes", "none", "--external-data", "never"]
    assert "limit of 2 GiB" in tenon("opt", tmp_path / "in.onnx", *flags, status=1).stderr
