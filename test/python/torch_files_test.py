"""gpubuf.torch's load_file, save_file and safe_open, beside those of safetensors."""

import json

import pytest
from support import MIB, bytes_read

import gpubuf


@pytest.fixture
def tensors(torch, where):
    names = "uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
    names += " complex64 float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn_x2"
    raw = torch.randint(0, 256, (3, 64), dtype=torch.uint8, device=where)
    result = {name: raw.clone().view(getattr(torch, name)) for name in names.split()}
    result["bool"] = raw > 100
    result["scalar"] = torch.tensor(3.5, device=where)
    result["empty"] = torch.zeros(0, 4, device=where)
    result["big"] = torch.nn.Parameter(torch.randn(5000, 1001, device=where))
    return result


def assert_same(torch, actual, expected):
    assert actual.keys() == expected.keys()
    for name, a in actual.items():
        b = expected[name].detach()
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device), name
        assert torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8)), name


def test_load_file_reads_what_safetensors_saved(torch, theirs, tensors, where, tmp_path):
    theirs.save_file(tensors, tmp_path / "file")
    loaded = gpubuf.torch.load_file(str(tmp_path / "file"), device=where)
    assert_same(torch, loaded, tensors)
    assert loaded["big"].resize_(6000, 1001).shape == (6000, 1001)  # PyTorch's own memory


def test_safetensors_reads_what_save_file_saved(torch, theirs, tensors, where, tmp_path):
    gpubuf.torch.save_file(tensors, tmp_path / "file", {"format": "pt"})
    loaded = {name: x.to(where) for name, x in theirs.load_file(tmp_path / "file").items()}
    assert_same(torch, loaded, tensors)


def test_a_progress_bar_shows_only_on_request(torch, where, tmp_path, capsys):
    for progress in (False, True):
        weights = {"a": torch.ones(1000, device=where)}
        gpubuf.torch.save_file(weights, tmp_path / "model", progress=progress)
        assert ("model: 100%" in capsys.readouterr().err) == progress
        gpubuf.torch.load_file(tmp_path / "model", where, progress=progress)
        assert ("model: 100%" in capsys.readouterr().err) == progress


def test_a_conjugate_view_is_saved_by_its_values(torch, where, tmp_path):
    z = torch.tensor([1 + 2j], device=where).conj()
    gpubuf.torch.save_file({"z": z}, tmp_path / "file")
    assert gpubuf.torch.load_file(tmp_path / "file")["z"].tolist() == [1 - 2j]
    assert gpubuf.torch.load_file(tmp_path / "file", "meta")["z"].is_meta


def test_save_file_refuses_what_safetensors_refuses(torch, where, tmp_path):
    x = torch.zeros(4, 4, device=where)
    for bad, error, words in [
        ([x], ValueError, "dict"),
        ({"a": 1}, ValueError, "'a' .* not a tensor"),
        ({"a": x.T}, ValueError, "'a' is not contiguous"),
        ({"a": x.to_sparse()}, ValueError, "'a' is sparse"),
        ({"a": x.to(torch.complex128)}, ValueError, "complex128"),
        ({"a": x, "b": x[3]}, RuntimeError, "'a' and 'b' share memory"),
        ({"__metadata__": x}, ValueError, "__metadata__"),
    ]:
        with pytest.raises(error, match=words):
            gpubuf.torch.save_file(bad, tmp_path / "file")
    with pytest.raises(TypeError, match="'step' to 3"):
        gpubuf.torch.save_file({"a": x}, tmp_path / "file", {"step": 3})
    assert not list(tmp_path.iterdir())
    gpubuf.torch.save_file({"a": x[:2], "b": x[2:]}, tmp_path / "file")
    assert gpubuf.torch.load_file(tmp_path / "file")["b"].shape == (2, 4)


def test_save_file_follows_the_current_stream(torch_on_gpu, tmp_path):
    torch = torch_on_gpu
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(200_000_000)
        x += 1
        gpubuf.torch.save_file({"x": x, "host": torch.ones(3)}, tmp_path / "file")
    assert all(each.eq(1).all() for each in gpubuf.torch.load_file(tmp_path / "file", 0).values())


@pytest.fixture
def sharded(torch, theirs, tmp_path):
    weights = {name: torch.randn(30, 20) for name in "abc"}
    theirs.save_file({"a": weights["a"]}, tmp_path / "1.safetensors", {"format": "pt"})
    theirs.save_file({name: weights[name] for name in "bc"}, tmp_path / "2.safetensors")
    shards = {"a": "1.safetensors", "b": "2.safetensors", "c": "2.safetensors"}
    (tmp_path / "x.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return weights


@pytest.mark.parametrize("name", ["", "x.safetensors.index.json"])
@pytest.mark.parametrize("io_mode", ["automatic", "cached", "direct"])
def test_an_index_or_its_folder_loads_as_one_file(torch, sharded, where, tmp_path, name, io_mode):
    reports = []
    loaded = gpubuf.torch.load_file(
        tmp_path / name, where, io_mode=io_mode, progress=lambda *r: reports.append(r)
    )
    assert_same(torch, loaded, {name: x.to(where) for name, x in sharded.items()})
    assert reports == sorted(reports) and reports[-1] == (7200, 7200)


def test_what_is_no_checkpoint_is_named(torch, tmp_path):
    with pytest.raises(FileNotFoundError, match="has no safetensors file"):
        gpubuf.torch.load_file(tmp_path)
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
    (tmp_path / "a.safetensors").write_text(pointer)
    with pytest.raises(RuntimeError, match="a.safetensors.* Git LFS pointer"):
        gpubuf.torch.load_file(tmp_path)
    (tmp_path / "b.safetensors").write_text(pointer)
    with pytest.raises(RuntimeError, match="2 files that end in .safetensors"):
        gpubuf.torch.load_file(tmp_path)
    with pytest.raises(ValueError, match="not 'fast'"):
        gpubuf.torch.load_file(tmp_path, io_mode="fast")


def test_safe_open_answers_as_safetensors_does(torch, theirs, tensors, where, tmp_path):
    theirs.save_file(tensors, tmp_path / "file", {"step": "3"})
    with (
        gpubuf.torch.safe_open(tmp_path / "file", framework="pt", device=where) as ours,
        theirs.safe_open(tmp_path / "file", framework="pt") as file,
    ):
        assert (ours.keys(), ours.metadata()) == (file.keys(), file.metadata())
        full = [name for name in file.offset_keys() if name != "empty"]
        assert [name for name in ours.offset_keys() if name != "empty"] == full
        assert_same(torch, {name: ours.get_tensor(name) for name in tensors}, tensors)
        assert_same(torch, {name: ours.get_slice(name)[...] for name in tensors}, tensors)
        for name in tensors:
            a, b = ours.get_slice(name), file.get_slice(name)
            assert (a.get_shape(), a.get_dtype()) == (b.get_shape(), b.get_dtype())
        with pytest.raises(KeyError, match="no tensor 'absent'"):
            ours.get_slice("absent")
    with pytest.raises(ValueError, match="closed"):
        ours.get_tensor("big")


def test_a_slice_is_indexed_as_a_tensor_is(torch, where, tmp_path):
    class Indices:
        def __getitem__(self, index):
            return index

    x, at = torch.randn(12, 50, 2000, device=where), Indices()
    gpubuf.torch.save_file({"x": x}, tmp_path / "file")
    part = gpubuf.torch.safe_open(tmp_path / "file", "pt", where).get_slice("x")
    for index in at[3], at[-1, 2, 5], at[2:5], at[:, 10:20], at[..., -250:], at[::5, None, :, ::8]:
        assert_same(torch, {"x": part[index]}, {"x": x[index]})
    for index in at[4:4], at[:, 60:], at[:99, -1], at[[3, 1], 4], at[()]:
        assert_same(torch, {"x": part[index]}, {"x": x[index]})
    for index in at[12], at[0, 0, 0, 0]:
        with pytest.raises(IndexError):
            part[index]


def test_a_slice_reads_only_its_own_bytes(torch, where, tmp_path):
    gpubuf.torch.save_file({"x": torch.ones(512, 8192)}, tmp_path / "file")
    part = gpubuf.torch.safe_open(tmp_path / "file", "pt", where).get_slice("x")
    part[:]
    for index in slice(64), (..., slice(1024, 2048)):
        before = bytes_read()
        assert part[index].nbytes == 2 * MIB
        assert 2 * MIB <= bytes_read() - before < 2.1 * MIB
