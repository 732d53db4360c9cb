"""External data, safe writes, and files as people save them."""

import resource
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper, parser

from command import tenon
from onnx_fields import assert_same

TEXT = """<ir_version: 8, opset_import: ["" : 17]>
main (float[2] "entr\xe9e 1") => (float[2] y) <float[2] w = {0.5, 2}> {
  y = Mul ("entr\xe9e 1", w)
}
"""


def weighted(size=2000):
    """Has weights in the graph, in an attribute and in a subgraph, and a small shape tensor."""
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        main (float[{size}] x, bool c) => (float[2,?] y) {{
          k = Constant <value = float {{0}}> ()
          a = Sum (x, w, k)
          b = If (c) <
            then_branch = yes () => (float[{size}] p) {{ p = Mul (a, inner) }},
            else_branch = no () => (float[{size}] q) {{ q = Neg (a) }}
          >
          y = Reshape (b, shape)
        }}
    """)
    weights = np.random.default_rng(0).random((3, size), np.float32)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(weights[0], "w"))
    graph.initializer.append(numpy_helper.from_array(np.array([2, -1]), "shape"))
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(weights[1], "k"))
    graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(weights[2], "inner"))
    return model


def save_external(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"location": path.name + ".data", "size_threshold": 0, **options}
    onnx.save(model, path, save_as_external_data=True, convert_attribute=True, **options)
    return path


def copy(source, target, *flags, **options):
    return tenon("opt", source, "-o", target, "--passes", "none", *flags, **options)


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_stays_external(one_file, tmp_path):
    source = save_external(weighted(), tmp_path / "a/in.onnx", all_tensors_to_one_file=one_file)
    run = copy(source, tmp_path / "out.onnx")
    assert "out.onnx.data" in run.stderr
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_same(weighted(), onnx.load(tmp_path / "out.onnx"))


def test_a_flag_forces_either_form(tmp_path):
    onnx.save(weighted(), tmp_path / "in.onnx")
    copy(tmp_path / "in.onnx", tmp_path / "split.onnx", "--external-data", "always")
    copy(tmp_path / "split.onnx", tmp_path / "whole.onnx", "--external-data", "never")
    assert set(listing(tmp_path)) == {"in.onnx", "split.onnx", "split.onnx.data", "whole.onnx"}
    assert_same(weighted(), onnx.load(tmp_path / "whole.onnx"))
    assert (
        "in a folder"
        in copy(tmp_path / "in.onnx", "-", "--external-data", "always", status=1).stderr
    )


def test_writing_over_the_input_twice_gives_the_same_files(tmp_path):
    path = save_external(weighted(), tmp_path / "model.onnx")
    copy(path, path)
    first = listing(tmp_path)
    copy(path, path)
    assert listing(tmp_path) == first
    assert set(first) == {"model.onnx", "model.onnx.data"}
    assert_same(weighted(), onnx.load(path))


def test_the_data_of_a_renamed_input_is_not_overwritten(tmp_path):
    original = save_external(weighted(), tmp_path / "model.onnx").rename(tmp_path / "original.onnx")
    copy(original, tmp_path / "model.onnx")
    assert_same(weighted(), onnx.load(original))
    assert_same(weighted(), onnx.load(tmp_path / "model.onnx"))
    assert "data of the input" in copy(original, tmp_path / "model.onnx.data", status=1).stderr


@pytest.mark.parametrize("form", ["always", "never"])
def test_running_out_of_space_changes_nothing(form, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    path = save_external(weighted(), tmp_path / "model.onnx")
    before = listing(tmp_path)
    run = copy(path, path, "--external-data", form, status=1, preexec_fn=limit_file_size)
    assert "cannot write" in run.stderr
    assert listing(tmp_path) == before


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "without '..'"),
        ({"location": "sub\\..\\..\\outside"}, "without '..'"),
        ({"location": "{root}/outside"}, "relative to the model's folder"),
        ({"location": "link"}, "leads out of the model's folder"),
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "."}, "not a regular file"),
        ({"location": ""}, "no usable location"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"offset": 2**64 - 1}, "beyond the end"),
        ({"offset": -4}, "not a number of bytes"),
        ({"length": 10**6}, "beyond the end"),
        ({"length": 4}, "holds 4 bytes, but f32[2000] needs 8000"),
    ],
)
def test_bad_locations_are_refused(entries, message, tmp_path):
    path = save_external(weighted(), tmp_path / "model/in.onnx")
    (tmp_path / "outside").write_bytes(bytes(8000))
    (path.parent / "link").symlink_to("../outside")
    (path.parent / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    point_at(path, **{key: str(value).format(root=tmp_path) for key, value in entries.items()})
    run = tenon("verify", path, status=1)
    assert "initializer 'w'" in run.stderr
    assert message in run.stderr


def test_hugging_faces_cache_loads_and_its_blobs_stay_whole(tmp_path):
    snapshot = save_external(weighted(), tmp_path / "snapshots/main/model.onnx").parent
    (tmp_path / "blobs").mkdir()
    for blob, name in enumerate(listing(snapshot)):
        (snapshot / name).rename(tmp_path / f"blobs/{blob}")
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    blobs = listing(tmp_path / "blobs")
    copy(snapshot / "model.onnx", snapshot / "model.onnx")
    assert_same(weighted(), onnx.load(snapshot / "model.onnx"))
    assert listing(tmp_path / "blobs") == blobs


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.onnxtxt", TEXT.encode("utf-8-sig")),
        ("windows.onnxtxt", TEXT.replace("\n", "\r\n").replace("  ", "\t").encode()),
        ("powershell.onnxtxt", TEXT.replace("\n", "\r\n").encode("utf-16")),
        ("mac.onnxtxt", ("# a comment\n" + TEXT).replace("\n", "\r").encode()),
        ("UPPER.ONNXTXT", TEXT.encode()),
        ("mod\N{LATIN SMALL LETTER E WITH GRAVE}le sans nom", TEXT.encode()),
        ("binary", parser.parse_model(TEXT).SerializeToString()),
    ],
    ids=range(7),
)
def test_ordinary_files_read_like_clean_ones(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    copy(tmp_path / name, tmp_path / "out.onnx", env={"LC_ALL": "de_DE.UTF-8"})
    with (tmp_path / name).open("rb") as stream:
        copy("-", tmp_path / "piped.onnx", stdin=stream)
    assert_same(parser.parse_model(TEXT), onnx.load(tmp_path / "out.onnx"))
    assert (tmp_path / "piped.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


def test_nesting_past_the_limit_is_refused(tmp_path):
    model = parser.parse_model(TEXT)
    graph = model.graph
    for _ in range(70):
        graph = graph.node.add(op_type="Box").attribute.add(name="body", type="GRAPH").g
    (tmp_path / "deep.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "deep.onnxtxt").write_text(TEXT.replace("float[2] y", "seq(" * 100_000))
    for name in ["deep.onnx", "deep.onnxtxt"]:
        assert "past the limit of 64" in tenon("verify", tmp_path / name, status=1).stderr


@pytest.mark.parametrize(
    ("dims", "message"),
    [([1] * 257, "limit of 256"), ([2**40] * 2, "limit of 2^63"), ([2**40], "holds 0 numbers")],
)
def test_a_tensor_is_checked_before_it_is_allocated(dims, message, tmp_path):
    model = parser.parse_model(TEXT)
    model.graph.initializer.add(name="big", data_type=TensorProto.FLOAT, dims=dims)
    onnx.save(model, tmp_path / "in.onnx")
    assert message in tenon("verify", tmp_path / "in.onnx", status=1).stderr
