#!/usr/bin/env python3
"""Checks the data of PyTorch programs that run on the example allocator. Needs a GPU.

usage: plugin_test.py PATH/libtorch_allocator.so [TEST_CLASS]
"""

import importlib.util
import subprocess
import sys
import time
import unittest
from pathlib import Path

SKIPPED = 77
COUNT = 4 << 20  # floats in a tensor
BYTES = 4 * COUNT
DELAY = 500_000_000  # GPU cycles: a quarter of a second or more

if importlib.util.find_spec("torch") is None:
    print("skipped: PyTorch is not installed")
    sys.exit(SKIPPED)

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "docs/examples/interop"))


def library() -> str:
    return str(Path(sys.argv[1]).resolve())


def run_each_class_in_a_process() -> int:
    """A process can have only one allocator."""
    command = [sys.executable, __file__, library()]
    processes = [subprocess.Popen([*command, name]) for name in ("WithHooks", "WithoutHooks")]
    codes = {process.wait() for process in processes}
    return codes.pop() if len(codes) == 1 else 1


if len(sys.argv) == 2:
    sys.exit(run_each_class_in_a_process())
if len(sys.argv) != 3:
    sys.exit(__doc__)

# Only the processes that run tests pay for this import.
import torch  # noqa: E402
import torch_plugin  # noqa: E402


def filled(value: float) -> torch.Tensor:
    return torch.full((COUNT,), value, device="cuda")


def count_other_than(tensor: torch.Tensor, value: float) -> int:
    return int((tensor.cpu() != value).sum())


def overwrite_free_memory() -> None:
    tensors = [filled(-1.0) for _ in range(16)]
    tensors.clear()


def read_dropped_tensor(delay: int) -> int:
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


def wrong_elements_behind_a_delay() -> int:
    read_dropped_tensor(1)  # loading a kernel would wait for the delay, and so hide the race
    return read_dropped_tensor(DELAY)


class WithoutHooks(unittest.TestCase):
    def test_record_stream_does_not_protect_a_dropped_tensor(self) -> None:
        allocator = torch.cuda.memory.CUDAPluggableAllocator(
            library(), "gpubuf_torch_allocate", "gpubuf_torch_free"
        )
        torch.cuda.memory.change_current_allocator(allocator)
        self.assertGreater(wrong_elements_behind_a_delay(), 0)


class WithHooks(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.statistics = torch_plugin.install(library())

    def assert_memory_comes_back(self) -> None:
        """CUDA reports the end of a graph a little late."""
        deadline = time.monotonic() + 2
        while True:
            torch.cuda.empty_cache()
            if self.statistics.reserved_bytes() < 2 * BYTES:
                return
            self.assertLess(time.monotonic(), deadline, self.statistics.reserved_bytes())

    def test_record_stream_protects_a_dropped_tensor(self) -> None:
        self.assertEqual(wrong_elements_behind_a_delay(), 0)
        self.assert_memory_comes_back()

    def test_empty_cache_gives_back_what_queued_work_used_and_keeps_live_tensors(self) -> None:
        kept = filled(3.0)
        overwrite_free_memory()
        self.assertGreaterEqual(self.statistics.reserved_bytes(), 17 * BYTES)
        torch.cuda._sleep(DELAY // 5)
        overwrite_free_memory()
        torch.cuda.empty_cache()
        self.assertLess(self.statistics.reserved_bytes(), 4 * BYTES)
        self.assertGreaterEqual(self.statistics.peak_reserved_bytes(), 17 * BYTES)
        self.assertEqual(count_other_than(kept, 3.0), 0)

    def test_a_graph_replays_rightly_while_other_tensors_come_and_go(self) -> None:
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
            self.assertEqual(count_other_than(output, (2 * value + 5) * 3 + 7 * value), 0)
            self.assertEqual(int((torch.stack(bystanders) != 9.0).sum()), 0)
        del graph, source, output, bystanders
        self.assert_memory_comes_back()

    def test_the_temporaries_of_a_graph_reuse_memory(self) -> None:
        source, graph = filled(0.0), torch.cuda.CUDAGraph()
        count_other_than(source + 1.0, 1.0)  # loads the kernel
        with torch.cuda.graph(graph):
            total = source + 1.0
            for _ in range(99):
                total = total + 1.0
        self.assertLess(self.statistics.reserved_bytes(), 5 * BYTES)
        source.fill_(2.0)
        graph.replay()
        self.assertEqual(count_other_than(total, 102.0), 0)
        del graph, source, total
        self.assert_memory_comes_back()

    def test_lack_of_memory_is_an_exception_that_the_program_survives(self) -> None:
        with self.assertRaisesRegex((RuntimeError, MemoryError), "gpubuf: out of memory"):
            torch.empty(1 << 44, dtype=torch.uint8, device="cuda")
        self.assertEqual(count_other_than(filled(4.0), 4.0), 0)


if torch.cuda.device_count() == 0:
    print("skipped: PyTorch finds no GPU")
    sys.exit(SKIPPED)
unittest.main(argv=[sys.argv[0], "--verbose", sys.argv[2]])
