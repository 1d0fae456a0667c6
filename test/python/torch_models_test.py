"""load_model and save_model."""

import os

import pytest

import gpubuf

pytestmark = pytest.mark.filterwarnings("error:gpubuf")


@pytest.fixture
def make(torch):
    def make(device, dtype=torch.float32):
        nn = torch.nn
        with torch.device(device):
            parts = nn.Embedding(9000, 64), nn.BatchNorm1d(64), nn.Linear(64, 9000)
            model = nn.Sequential(*parts).to(dtype)
        model[2].weight = model[0].weight
        model[1].bias.requires_grad_(False)
        return model

    return make


def assert_equal_states(torch, model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_a_model_keeps_its_own_tensors(torch, theirs, make, where, tmp_path):
    saved, model = make(where), make(where)
    theirs.save_model(saved, str(tmp_path / "file"))
    before = [(x, x.data_ptr(), x._version) for x in model.parameters()]
    assert gpubuf.torch.load_model(model, tmp_path / "file") == ([], [])
    assert_equal_states(torch, model, saved)
    for x, (old, address, version) in zip(model.parameters(), before, strict=True):
        assert x is old and x.data_ptr() == address and x._version > version


@pytest.mark.parametrize("names", [["0.weight"], ["2.weight"], ["0.weight", "2.weight"]])
def test_tensors_on_meta_are_made_and_stay_tied(torch, make, where, tmp_path, names):
    saved, model = make(where), make("meta")
    model[0].weight.note = "kept"
    state = {name: x.clone() for name, x in saved.state_dict().items()}
    left_out = {"0.weight", "2.weight"} - set(names)
    gpubuf.torch.save_file({k: x for k, x in state.items() if k not in left_out}, tmp_path / "file")
    assert gpubuf.torch.load_model(model, tmp_path / "file", device=where) == ([], [])
    assert_equal_states(torch, model, saved)
    assert model[2].weight is model[0].weight and model[0].weight.note == "kept"
    assert isinstance(model[1].bias, torch.nn.Parameter) and not model[1].bias.requires_grad


@pytest.mark.parametrize("on_meta", [False, True])
def test_another_dtype_and_other_strides_are_the_models(torch, make, where, tmp_path, on_meta):
    saved, model = make(where), make("meta" if on_meta else where, torch.bfloat16)
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    gpubuf.torch.save_model(saved, tmp_path / "file")
    reports = []
    gpubuf.torch.load_model(
        model, tmp_path / "file", True, where, progress=lambda *r: reports.append(r)
    )
    assert_equal_states(torch, model, saved.bfloat16())
    assert model[0].weight.stride() == (1, 9000)
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]


def test_views_of_one_tensor_are_saved_once_and_stay_views(torch, theirs, where, tmp_path):
    def make(device):
        model, whole = torch.nn.Module(), torch.randn(4, 6, device=device)
        halves = torch.randn(10, device=device).chunk(2)
        parts = {"a_row": whole[1], "whole": whole, "t": whole.T, "x": halves[0], "y": halves[1]}
        for name, tensor in parts.items():
            model.register_buffer(name, tensor)
        return model

    saved, model, metadata = make(where), make("meta"), {"by": "a test"}
    gpubuf.torch.save_model(saved, tmp_path / "file", metadata)
    with theirs.safe_open(tmp_path / "file", "pt") as file:
        assert file.keys() == ["t", "x", "y"] and metadata == {"by": "a test"}
        assert file.metadata() == {"by": "a test", "a_row": "t", "whole": "t"}
    gpubuf.torch.load_model(model, tmp_path / "file", device=where)
    assert_equal_states(torch, model, saved)
    assert not model.whole.zero_().any() and not model.a_row.any()


def test_safetensors_loads_what_save_model_saved(torch, theirs, make, where, tmp_path):
    saved, model = make(where), make(where)
    gpubuf.torch.save_model(saved, tmp_path / "file")
    theirs.load_model(model, tmp_path / "file")
    assert_equal_states(torch, model, saved)


def test_a_checkpoint_that_does_not_fit_changes_nothing(torch, make, tmp_path):
    state = {name: torch.zeros_like(x) for name, x in make("cpu").state_dict().items()}
    state["extra"] = state.pop("2.bias")
    gpubuf.torch.save_file(state, tmp_path / "file")
    gpubuf.torch.save_file(state | {"1.bias": torch.zeros(3)}, tmp_path / "short")
    model = make("cpu")
    with pytest.raises(RuntimeError, match=r"Missing keys: \['2.bias'\]\s+Unexpected .*'extra'"):
        gpubuf.torch.load_model(model, tmp_path / "file")
    with pytest.raises(RuntimeError, match=r"'1.bias' has shape \[3\], and in the model \[64\]"):
        gpubuf.torch.load_model(model, tmp_path / "short", strict=False)
    assert model[0].weight.any()
    assert gpubuf.torch.load_model(model, tmp_path / "file", False) == (["2.bias"], ["extra"])
    assert not model[0].weight.any() and model[2].bias.any()


def test_what_stays_on_meta_is_named_and_other_buffers_follow(torch, make, where, tmp_path):
    gpubuf.torch.save_model(make("cpu"), tmp_path / "file")
    model = make("meta")
    model.register_buffer("angles", torch.ones(3, device="meta"), persistent=False)
    model.register_buffer("mask", torch.ones(3), persistent=False)
    with pytest.warns(UserWarning, match=r"stay on 'meta': \['angles'\]"):
        assert gpubuf.torch.load_model(model, tmp_path / "file", device=where) == ([], [])
    assert model.mask.device.type == where


def test_extra_state_and_lazy_modules_go_through_the_models_hooks(torch, tmp_path):
    class Counting(torch.nn.Sequential):
        count = 0

        def get_extra_state(self):
            return torch.tensor(self.count)

        def set_extra_state(self, state):
            self.count = int(state)

    saved, model = Counting(torch.nn.Linear(5, 3)), Counting(torch.nn.LazyLinear(3))
    saved.count = 7
    gpubuf.torch.save_model(saved, tmp_path / "file")
    gpubuf.torch.load_model(model, tmp_path / "file")
    assert model.count == 7 and torch.equal(model[0].weight, saved[0].weight)


@pytest.fixture
def llama(torch, tmp_path):
    """A folder with a sharded model whose weights are tied, or the one that is asked for."""
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    if "GPUBUF_TEST_MODEL" in os.environ:
        return transformers, os.environ["GPUBUF_TEST_MODEL"]
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, vocab_size=3000, tie_word_embeddings=True)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path, max_shard_size="2MB")
    return transformers, tmp_path


def test_a_transformers_model_generates_the_tokens_of_from_pretrained(torch, llama, where):
    def generate(model):
        prompt = torch.tensor([[1, 50, 60, 70]], device=where)
        return model.eval().generate(prompt, max_new_tokens=8, do_sample=False).tolist()

    transformers, folder = llama
    expected = generate(transformers.AutoModelForCausalLM.from_pretrained(folder).to(where))
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    gpubuf.torch.load_model(model, folder, device=where)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert generate(model) == expected
    if where == "cuda":
        gpubuf.torch.move_to_pool(pool := gpubuf.DevicePool(), model)
        assert pool.stats().live_bytes >= sum(x.nbytes for x in model.parameters())
        pool.sleep()
        pool.wake()
        assert generate(model) == expected
