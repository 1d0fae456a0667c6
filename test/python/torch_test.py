"""Arrays and pools under PyTorch, on a GPU."""

import gc

import numpy as np
import pytest
from support import MIB, run_python

import gpubuf

pytestmark = pytest.mark.usefixtures("torch_on_gpu")

BUSY_CYCLES = 200_000_000


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_an_array_is_shared_and_outlives_the_work_on_it(torch, on_side_stream):
    pool = gpubuf.DevicePool(max_bytes=4 * MIB)
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        x = gpubuf.to_device(np.full((3, MIB), 5, np.uint8), pool=pool)
        tensor = torch.from_dlpack(x)
        assert (tensor.data_ptr(), tensor.shape, tensor.dtype) == (x.address, x.shape, torch.uint8)
        torch.cuda._sleep(BUSY_CYCLES)
        tensor += 1
        assert (gpubuf.to_host(x) == 6).all()
        torch.cuda._sleep(BUSY_CYCLES)
        result = tensor.clone()
        del x, tensor
        gpubuf.to_device(np.zeros(3 * MIB, np.uint8), pool=pool)
        assert result.eq(6).all()


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_to_host_follows_the_current_stream(torch, on_side_stream):
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        tensor = torch.zeros(100, 1000, device="cuda")
        torch.cuda._sleep(BUSY_CYCLES)
        tensor += 2
        assert (gpubuf.to_host(tensor[10:]) == 2).all()
        with pytest.raises(ValueError, match="contiguous"):
            gpubuf.to_host(tensor.T)


def test_pinned_tensors_are_sources_and_destinations(torch):
    source = torch.arange(MIB).pin_memory()
    out = torch.zeros_like(source).pin_memory()
    assert torch.equal(gpubuf.to_host(gpubuf.to_device(source), out=out), source)


def test_a_mem_pool_keeps_the_limit_and_pytorchs_own_tools(torch):
    pool = gpubuf.DevicePool(max_bytes=64 * MIB)
    memory = gpubuf.torch.mem_pool(pool)
    gc.collect()
    before = torch.cuda.memory_allocated()
    with torch.cuda.use_mem_pool(memory):
        x = torch.ones(40 * MIB, dtype=torch.uint8, device="cuda")
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(40 * MIB, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() - before == pool.stats().live_bytes == 40 * MIB
    assert [segment["address"] for segment in memory.snapshot()] == [x.data_ptr()]
    del x, memory
    gc.collect()
    torch.cuda.empty_cache()
    assert pool.stats().live_bytes == 0


def test_a_sleeping_pool_gives_pytorch_nothing(torch, pool):
    memory = gpubuf.torch.mem_pool(pool)
    pool.sleep()
    with torch.cuda.use_mem_pool(memory), pytest.raises((ValueError, RuntimeError), match="sleep"):
        torch.empty(MIB, device="cuda")


def test_a_model_sleeps_wakes_and_replays_its_graphs_with_equal_outputs(torch, pool, tmp_path):
    def make_model():
        layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
        encoder = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        parts = torch.nn.Embedding(8000, 768), encoder, torch.nn.Linear(768, 8000)
        return torch.nn.Sequential(*parts).eval().requires_grad_(False)

    gpubuf.torch.save_file(make_model().state_dict(), tmp_path / "model")
    with torch.device("meta"):
        model = make_model()
    weights, scratch = gpubuf.torch.mem_pool(pool), gpubuf.torch.mem_pool(pool)
    with torch.cuda.use_mem_pool(weights):
        model.load_state_dict(gpubuf.torch.load_file(tmp_path / "model", "cuda"), assign=True)
        inputs = [torch.randint(0, 8000, (batch, 64), device="cuda") for batch in (8, 1)]
    weight_bytes = sum(each.nbytes for each in model.parameters())

    stream, graphs, outputs = torch.cuda.Stream(), [], []
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # outside the pool, where cuBLAS then has its workspace
        eager = [model(tokens).cpu() for tokens in inputs]
    try:
        for tokens in inputs:
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1], pool=scratch.id, stream=stream):
                outputs.append(model(tokens))

        def replay(index):
            outputs[index].zero_()
            graphs[index].replay()
            return outputs[index].cpu()

        expected = [replay(0), replay(1)]
        torch.testing.assert_close(expected, eager, rtol=1e-3, atol=1e-3)
        for _ in range(2):
            free_before = torch.cuda.mem_get_info()[0]
            pool.sleep()
            assert pool.stats().reserved_bytes == 0
            assert torch.cuda.mem_get_info()[0] - free_before >= weight_bytes
            # Takes the pages that were given back, and spoils them.
            torch.full((2 * weight_bytes,), 255, dtype=torch.uint8, device="cuda")
            torch.cuda.empty_cache()
            pool.wake()
            assert all(torch.equal(replay(index), expected[index]) for index in (0, 1))
    finally:
        for graph in graphs:
            graph.reset()  # before its MemPool goes


def test_exit_with_live_tensors_is_silent(torch):
    code = """
        import gpubuf, torch
        pool = gpubuf.DevicePool()
        memory = gpubuf.torch.mem_pool(pool)
        with torch.cuda.use_mem_pool(memory):
            x = torch.ones(1000, device="cuda")
        y = torch.from_dlpack(gpubuf.to_device(b"abc", pool=pool))
        print(int(x.sum()), y.tolist())
        pool.sleep()
    """
    assert run_python(code) == "1000 [97, 98, 99]"
