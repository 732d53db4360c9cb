"""What holds only for an installed wheel, and what is too slow for every day. See .ci/wheel."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ENCODER, operators, parse, python

import tenon

PACKAGE = Path(tenon.__file__).parent
if Path(tenon.__file__).is_symlink():
    pytest.skip("tenon is not installed from a wheel", allow_module_level=True)

USE = f"import tenon; tenon.verify(tenon.optimize(open({str(ENCODER)!r}, 'rb').read()))"


def test_it_loads_only_its_own_libraries():
    maps = python("-c", f"{USE}; print(open('/proc/self/maps').read())").stdout.decode()
    paths = {Path(line.split(maxsplit=5)[5]) for line in maps.splitlines() if ".so" in line}
    for kind in ("libtenon", "libonnx", "libprotobuf", "libabsl"):
        assert {p.parent for p in paths if p.name.startswith(kind)} == {PACKAGE.resolve() / "_libs"}


def test_it_has_the_licences_of_what_it_bundles():
    if not any(Path(sys.base_prefix).glob("conda-meta/libonnx-*")):
        pytest.skip("the libraries are not conda's")
    licences = PACKAGE / "_libs/licenses"
    for library in ("libonnx", "libabsl"):
        assert "Apache License" in (licences / library / "LICENSE").read_text()
    assert "Redistribution" in (licences / "libprotobuf/LICENSE").read_text()
    for library in ("libstdc++", "libzip", "libcrypto"):
        assert list((licences / library).iterdir())


def test_another_onnx_and_protobuf_may_be_loaded_globally():
    if not Path(sys.base_prefix, "lib/libonnx.so").exists():
        pytest.skip("this Python has no shared ONNX library beside it")
    load = (
        "import ctypes, sys; ctypes.CDLL(sys.base_prefix + '/lib/libonnx.so', ctypes.RTLD_GLOBAL)"
    )
    python("-c", f"{load}; {USE}; import onnx")


def test_the_systems_python_with_the_systems_cxx_runtime(tmp_path):
    def system_python(code):
        environment = {"PYTHONPATH": str(tmp_path)}
        command = ["/usr/bin/python3", "-c", code]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    same_version = f"import sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    if not os.path.exists("/usr/bin/python3") or system_python(same_version).returncode:
        pytest.skip("the system has no Python of this version")
    (tmp_path / "tenon").symlink_to(PACKAGE)
    assert system_python(USE).stderr == ""
    # Whether that runtime is too old depends on the system.
    late = system_python(f"import ctypes; ctypes.CDLL('libstdc++.so.6'); {USE}")
    assert late.returncode == 0 or "import tenon before" in late.stderr


def test_a_model_of_over_2_gb_works_by_path_and_is_refused_in_memory(tmp_path):
    size = 2**31 + 4096
    model = parse("g (int64[1] i) => (uint8[1] y) { g = Gather(w, i) y = Identity(g) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.UINT8, dims=[size])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights")
    (tmp_path / "large.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "weights", "wb") as sparse:
        sparse.seek(size - 1)
        sparse.write(b"\x2a")
    tenon.verify(tmp_path / "large.onnx")
    with pytest.raises(tenon.ModelError, match="2 GiB") as caught:
        tenon.optimize(tmp_path / "large.onnx")
    assert "output" in caught.value.diagnostic.notes[0]
    data = tmp_path / "out.onnx.data"
    try:
        tenon.optimize(tmp_path / "large.onnx", output=tmp_path / "out.onnx")
        assert operators(onnx.load(tmp_path / "out.onnx", load_external_data=False)) == ["Gather"]
        assert np.memmap(data, mode="r")[size - 1] == 42
    finally:
        data.unlink(missing_ok=True)


def test_a_proto_of_over_2_gb_is_refused_with_advice():
    model = onnx.ModelProto()
    for _ in range(2):
        model.graph.initializer.add(raw_data=bytes(2**30 + 1))
    with pytest.raises(tenon.ModelError, match="pass its path"):
        tenon.verify(model)
