"""Arrays and pools under PyTorch, on a GPU."""

import gc
import os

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
        assert gpubuf.to_host(tensor.T).shape == (1000, 100)


def test_a_tensor_is_read_on_a_side_stream_after_it_is_dropped_in_bounded_memory(torch, pool):
    side, batch = torch.cuda.Stream(), np.empty(32 * MIB, np.uint8)
    seen = torch.zeros(40, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    for index in range(40):
        batch[-1] = index
        x = torch.from_dlpack(gpubuf.to_device(batch, pool=pool))
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES // 20)
            seen[index] = x[-1]
        x.record_stream(side)
        del x
    side.synchronize()
    assert seen.tolist() == list(range(40))
    assert pool.stats().peak_reserved_bytes <= 384 * MIB


@pytest.mark.parametrize("count", [100, MIB])
def test_copies_follow_the_work_that_is_still_queued(torch, count):
    x, pinned = torch.ones(count, device="cuda"), torch.zeros(count).pin_memory()
    for upload in gpubuf.to_device, gpubuf.torch.to_device:
        pinned.zero_()
        torch.cuda._sleep(BUSY_CYCLES)
        pinned.copy_(x, non_blocking=True)
        assert (gpubuf.to_host(upload(pinned)) == 1).all()
    array = gpubuf.to_device(np.zeros(count, np.float32))
    tensor = torch.from_dlpack(array)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.copy_(x)
        assert gpubuf.torch.to_host(tensor).eq(1).all()
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.zero_()
    assert not gpubuf.to_host(array).any()


def test_to_host_gives_the_values_of_lazy_signs_and_parameters(torch):
    z = torch.tensor([1 + 2j], device="cuda")
    assert gpubuf.to_host(z[0].conj().imag) == -2
    assert gpubuf.to_host(torch.nn.Parameter(z).conj()).tolist() == [1 - 2j]


@pytest.mark.parametrize("side", [4, 1500])
def test_tensors_are_copied_as_cuda_and_cpu_copy_them(torch, side):
    def views(x):
        images = x.view(2, 2, side // 2, -1).contiguous(memory_format=torch.channels_last)
        plain = x.real.bfloat16(), x.real > 0, x[:1].expand(side, -1), x.to_sparse()
        return x, x.T, x[:, 1::2], x[:, -1], x[:0], x.conj(), x.conj().imag, images, *plain

    host = torch.randn(side, side, dtype=torch.complex64)
    pairs = [(gpubuf.torch.to_device(x), x.cuda()) for x in views(host)]
    pairs += [(gpubuf.torch.to_host(x), x.cpu()) for x in views(host.cuda())]
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=not ours.is_sparse)

    weight = torch.nn.Parameter(host.real.clone())
    gpubuf.torch.to_host(gpubuf.torch.to_device(weight, "cuda:0") * 3).sum().backward()
    assert weight.grad.eq(3).all()

    array = host.numpy()[::-1]
    array.flags.writeable = False
    assert torch.equal(gpubuf.torch.to_device(array, 0).cpu(), host.flip(0))
    assert gpubuf.torch.to_device([1.5]).tolist() == [1.5]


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


def test_a_refusal_says_when_pytorchs_cache_is_in_the_way(torch):
    memory = gpubuf.torch.mem_pool(gpubuf.DevicePool(max_bytes=100 * MIB))
    with torch.cuda.use_mem_pool(memory):
        torch.empty(60 * MIB, dtype=torch.uint8, device="cuda")
        try:
            torch.empty(70 * MIB, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError as error:
            assert "cannot be made to release" in str(error)
        assert torch.ones(50 * MIB, dtype=torch.uint8, device="cuda").all()


def test_wake_takes_the_memory_that_pytorch_has_cached(torch, pool):
    x = gpubuf.to_device(np.ones(512 * MIB, np.uint8), pool=pool)
    pool.sleep()
    torch.cuda.empty_cache()
    gpubuf.DevicePool.default_pool().trim()
    torch.empty(torch.cuda.mem_get_info()[0] - 256 * MIB, dtype=torch.uint8, device="cuda")
    pool.wake()
    assert gpubuf.to_host(x).all()


def test_products_run_while_the_pool_of_the_first_one_sleeps(torch):
    code = """
        import gpubuf, torch
        def make():
            layer = torch.nn.Linear(8192, 64, device="cuda", dtype=torch.bfloat16)
            return layer.requires_grad_(False), torch.randn(16, 8192).bfloat16().cuda()
        pool, graph = gpubuf.DevicePool(), torch.cuda.CUDAGraph()
        memory = gpubuf.torch.mem_pool(pool)
        torch.cuda.set_stream(stream := torch.cuda.Stream())
        with torch.cuda.use_mem_pool(memory):
            layer, x = make()
            expected = layer(x).cpu()
        with torch.cuda.graph(graph, stream=stream):
            y = layer(x)
        live = []
        for _ in range(3):
            pool.sleep()
            other, z = make()
            (other(z) @ other.weight).cpu()
            pool.wake()
            with torch.cuda.use_mem_pool(memory):
                sizes = [1 << 20] * 8 + [32 << 20] * 2
                later = [torch.full((n,), 7, dtype=torch.uint8, device="cuda") for n in sizes]
            y.zero_()
            graph.replay()
            assert torch.equal(y.cpu(), expected) and all(each.eq(7).all() for each in later)
            del later
            live.append(pool.stats().live_bytes)
        print(live[0] == live[-1], sum(x.nbytes for xs in graph._gpubuf_workspaces for x in xs) > 0)
    """
    assert run_python(code) == "True True"


@pytest.mark.parametrize("through_cache", [False, True])
@pytest.mark.parametrize("made_on", ["cpu", "cuda"])
def test_a_moved_model_keeps_its_values_through_a_sleep_and_trains_on(
    torch, pool, made_on, through_cache
):
    def step(model, optimizer):
        optimizer.zero_grad(set_to_none=False)
        model(torch.arange(50, device=model[0].weight.device)).square().mean().backward()
        optimizer.step()

    nn = torch.nn
    model = nn.Sequential(nn.Embedding(5000, 64), nn.BatchNorm1d(64), nn.Linear(64, 5000))
    model.to(made_on)[2].weight = model[0].weight
    step(model, optimizer := torch.optim.Adam(model.parameters()))
    tensors = [*model.parameters(), *model.buffers(), *(x.grad for x in model.parameters())]
    tensors += [x for state in optimizer.state.values() for x in state.values() if x.dim()]
    values = [x.detach().cpu().clone() for x in tensors]
    target = gpubuf.torch.mem_pool(pool) if through_cache else pool
    gpubuf.torch.move_to_pool(target, model, optimizer)
    addresses = [x.data_ptr() for x in tensors]
    assert pool._held_among(addresses) == addresses and model[2].weight is model[0].weight
    gpubuf.torch.move_to_pool(target, optimizer, [model])
    assert [x.data_ptr() for x in tensors] == addresses

    pool.sleep()
    for use in gpubuf.to_host, gpubuf.torch.to_host, lambda x: gpubuf.torch.save_file({"x": x}, ""):
        with pytest.raises(ValueError, match="asleep"):
            use(model[2].bias)
    pool.wake()
    assert all(torch.equal(x.cpu(), value) for x, value in zip(tensors, values, strict=True))
    step(model, optimizer)
    assert not torch.equal(tensors[0].cpu(), values[0])
    assert [int(state["step"]) for state in optimizer.state.values()] == [2] * 4


def test_a_move_keeps_views_and_refuses_before_it_begins(torch, pool):
    whole = torch.arange(12.0).view(3, 4)
    column = whole[:, 1]
    with pytest.raises(ValueError, match="late is on 'meta'"):
        gpubuf.torch.move_to_pool(pool, whole, {"late": torch.empty(1, device="meta")})
    assert whole.is_cpu
    gpubuf.torch.move_to_pool(pool, whole, column, torch.empty(0))
    whole += 1
    assert column.is_cuda and column.tolist() == [2, 6, 10]
    assert pool.stats().live_bytes == 48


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


def test_programs_run_on_the_installed_allocator(torch):
    cases = os.path.join(os.path.dirname(__file__), "installed_cases.py")
    run_python(f"import pytest; raise SystemExit(pytest.main(['-q', {cases!r}]))")
    torch.cuda.init()
    with pytest.raises(RuntimeError, match="before PyTorch first uses CUDA"):
        gpubuf.torch.install()


def test_record_stream_protects_nothing_without_its_hook(torch):
    code = """
        import gpubuf
        gpubuf._core.torch_hooks.clear()
        import installed_cases
        print(installed_cases.wrong_elements_behind_a_delay() > 0)
    """
    assert run_python(code) == "True"
