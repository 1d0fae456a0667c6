"""gpubuf.torch's load_file and save_file, beside those of safetensors."""

import importlib

import pytest

import gpubuf


@pytest.fixture
def theirs(torch):
    return importlib.import_module("safetensors.torch")


@pytest.fixture(params=["cpu", "cuda"])
def where(request, torch):
    if request.param == "cuda":
        request.getfixturevalue("torch_on_gpu")
    return request.param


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
