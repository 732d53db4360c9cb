import pytest


@pytest.fixture
def torch_seed():
    pytest.importorskip("torch").manual_seed(0)
