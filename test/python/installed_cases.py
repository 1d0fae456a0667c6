"""PyTorch's programs after gpubuf.torch.install. torch_test.py runs them in a process apart."""

import time

import pytest
import torch

import gpubuf

COUNT = 4 << 20  # floats in a tensor
BYTES = 4 * COUNT
DELAY = 500_000_000  # GPU cycles: a quarter of a second or more

gpubuf.torch.install()


def stats():
    return gpubuf.torch.installed_pool().stats()


def filled(value):
    return torch.full((COUNT,), value, device="cuda")


def count_other_than(tensor, value):
    return int((tensor.cpu() != value).sum())


def overwrite_free_memory():
    tensors = [filled(-1.0) for _ in range(16)]
    tensors.clear()


def read_dropped_tensor(delay):
    """Returns how many elements a side stream read wrongly from a tensor that was recorded."""
    side = torch.cuda.Stream()
    x, result = filled(1.0), filled(0.0)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(delay)
        torch.mul(x, 2.0, out=result)
    x.record_stream(side)
    del x
    overwrite_free_memory()
    torch.cuda.synchronize()
    return count_other_than(result, 2.0)


def wrong_elements_behind_a_delay():
    read_dropped_tensor(1)  # loading a kernel would wait for the delay, and so hide the race
    return read_dropped_tensor(DELAY)


def assert_memory_comes_back():
    """CUDA reports the end of a graph a little late."""
    deadline = time.monotonic() + 2
    while True:
        torch.cuda.empty_cache()
        if stats().reserved_bytes < 2 * BYTES:
            return
        assert time.monotonic() < deadline, stats()


def test_record_stream_protects_a_dropped_tensor():
    assert wrong_elements_behind_a_delay() == 0
    assert_memory_comes_back()


def test_empty_cache_gives_back_what_queued_work_used_and_keeps_live_tensors():
    kept = filled(3.0)
    overwrite_free_memory()
    assert stats().reserved_bytes >= 17 * BYTES
    torch.cuda._sleep(DELAY // 5)
    overwrite_free_memory()
    torch.cuda.empty_cache()
    assert stats().reserved_bytes < 4 * BYTES
    assert stats().peak_reserved_bytes >= 17 * BYTES
    assert count_other_than(kept, 3.0) == 0


def test_a_graph_replays_rightly_while_other_tensors_come_and_go():
    source, dropped = filled(0.0), filled(5.0)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    count_other_than(source * 2.0 + dropped, 5.0)  # loads the kernels
    with torch.cuda.graph(graph):
        total = source * 2.0 + dropped
        del dropped
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            branch = total * 3.0
        total.record_stream(side)
        del total
        other = source * 7.0
        torch.cuda.current_stream().wait_stream(side)
        branch.record_stream(torch.cuda.current_stream())
        output = branch + other
        del branch, other

    for value in (1.0, 2.0, 3.0):
        source.fill_(value)
        overwrite_free_memory()
        bystanders = [filled(9.0) for _ in range(16)]
        graph.replay()
        assert count_other_than(output, (2 * value + 5) * 3 + 7 * value) == 0
        assert int((torch.stack(bystanders) != 9.0).sum()) == 0
    del graph, source, output, bystanders
    assert_memory_comes_back()


def test_the_temporaries_of_a_graph_reuse_memory():
    source, graph = filled(0.0), torch.cuda.CUDAGraph()
    count_other_than(source + 1.0, 1.0)  # loads the kernel
    with torch.cuda.graph(graph):
        total = source + 1.0
        for _ in range(99):
            total = total + 1.0
    assert stats().reserved_bytes < 5 * BYTES
    source.fill_(2.0)
    graph.replay()
    assert count_other_than(total, 102.0) == 0
    del graph, source, total
    assert_memory_comes_back()


def test_lack_of_memory_is_an_exception_that_the_program_survives():
    with pytest.raises((RuntimeError, MemoryError), match="gpubuf: out of memory"):
        torch.empty(1 << 44, dtype=torch.uint8, device="cuda")
    assert count_other_than(filled(4.0), 4.0) == 0


def test_a_model_is_loaded_trained_and_put_to_sleep(tmp_path):
    saved = torch.nn.Linear(1000, 1000)
    gpubuf.torch.save_model(saved, tmp_path / "file")
    gpubuf.torch.load_model(model := torch.nn.Linear(1000, 1000, device="meta"), tmp_path / "file")
    model(torch.ones(1000, device="cuda")).sum().backward()
    pool = gpubuf.torch.installed_pool()
    pool.sleep()
    assert stats().reserved_bytes == 0
    pool.wake()
    assert torch.equal(gpubuf.torch.to_host(model.weight), saved.weight)
    assert model.weight.grad.eq(1).all()
    with pytest.raises(RuntimeError, match="no MemPool"):
        gpubuf.torch.mem_pool(pool)
