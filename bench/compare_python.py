#!/usr/bin/env python3
"""Times gpubuf beside PyTorch, safetensors and InstantTensor, and checks its targets.

It needs a GPU and PyTorch. Contenders take turns, and each one's bytes are verified. It exits with
1 if a target is missed or its rival is not installed.
"""

import argparse
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy
import safetensors.torch
import torch
from torch.utils.dlpack import from_dlpack

import gpubuf

GIB = 1 << 30
# A loader that takes this many times as long as the fastest of its library has only one round.
HOPELESS = 3
Result = TypeVar("Result")
Tensors = dict[str, torch.Tensor]


@dataclass
class Row:
    job: str
    size: int
    ours: float
    rival: str
    theirs: float | None
    target: float

    def is_met(self) -> bool:
        return self.theirs is not None and self.theirs / self.ours >= self.target

    def __str__(self) -> str:
        start = f"{self.job}: {self.size / self.ours / 1e9:.1f} GB/s; {self.rival}"
        if self.theirs is None:
            return f"{start}: skipped, so the target of {self.target}x is not checked"
        return (
            f"{start}: {self.size / self.theirs / 1e9:.1f} GB/s; {self.theirs / self.ours:.2f}x, "
            f"target {self.target}x: {'met' if self.is_met() else 'MISSED'}"
        )


def timed(job: Callable[[], Result]) -> tuple[float, Result]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = job()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def race(
    jobs: Mapping[str, Callable[[], Result]], is_right: Callable[[Result], bool], rounds: int
) -> dict[str, float]:
    """Median seconds. A first round warms the pools and the page cache, and is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            elapsed, result = timed(job)
            if not is_right(result):
                raise RuntimeError(f"{name} gave wrong bytes")
            seconds[name].append(elapsed)
            del result
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def same(actual: Tensors, expected: Tensors) -> bool:
    def raw(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.cuda().reshape(-1).view(torch.uint8)

    return actual.keys() == expected.keys() and all(
        torch.equal(raw(tensor), raw(expected[name])) for name, tensor in actual.items()
    )


def transfers(rounds: int) -> Iterator[Row]:
    host = numpy.random.default_rng(0).integers(0, 256, GIB, numpy.uint8)
    device = torch.from_numpy(host).cuda()

    def is_right(result: object) -> bool:
        tensor = from_dlpack(result)
        right = bool(torch.equal(tensor.cuda(), device))
        tensor.zero_()  # the next round may get this memory again
        return right

    up: dict[str, Callable[[], object]] = {
        "gpubuf": lambda: gpubuf.to_device(host),
        "PyTorch": lambda: torch.from_numpy(host).cuda(),
    }
    down: dict[str, Callable[[], object]] = {
        "gpubuf": lambda: gpubuf.to_host(device),
        "PyTorch": device.cpu,
    }
    for job, contenders in ("to_device", up), ("to_host", down):
        seconds = race(contenders, is_right, rounds)
        yield Row(job, GIB, seconds["gpubuf"], "PyTorch", seconds["PyTorch"], 4)


def instant_loaders(model: Path) -> dict[str, Callable[[], Tensors]]:
    """The modes of InstantTensor that work on this machine, and could be its best."""
    if importlib.util.find_spec("instanttensor") is None:
        return {}
    import instanttensor

    def load(backend: instanttensor.Backend) -> Tensors:
        with instanttensor.safe_open(str(model), framework="pt", device=0, backend=backend) as file:
            return dict(file.tensors())

    modes = {f"InstantTensor {each.name}": partial(load, each) for each in instanttensor.Backend}
    seconds = {}
    for name, mode in modes.items():
        try:
            mode()
            seconds[name] = timed(mode)[0]
            print(f"{name}, one round: {model.stat().st_size / seconds[name] / 1e9:.1f} GB/s")
        except (RuntimeError, ValueError) as error:
            print(f"{name} failed: {error}")
    return {
        name: modes[name] for name in seconds if seconds[name] < HOPELESS * min(seconds.values())
    }


def time_in_cpp(bench: Path, model: Path) -> float:
    output = subprocess.run(
        [bench.resolve(), "--filter", "jobs/safetensors", "--json"],
        env=os.environ | {"GPUBUF_BENCH_SAFETENSORS": str(model)},
        check=True,
        stdout=subprocess.PIPE,
    ).stdout
    results = json.loads(output)["rows"][0]["results"]
    return next(float(each["median"]) for each in results if each["contender"] == "gpubuf")


def loading(model: Path, expected: Tensors, rounds: int, bench: Path | None) -> Iterator[Row]:
    def is_right(tensors: Tensors) -> bool:
        right = same(tensors, expected)
        for tensor in tensors.values():  # the next loader may get this memory again
            tensor.reshape(-1).view(torch.uint8).zero_()
        return right

    instant = instant_loaders(model)
    loaders: dict[str, Callable[[], Tensors]] = {
        "gpubuf": lambda: gpubuf.torch.load_file(model, "cuda:0"),
        "safetensors": lambda: safetensors.torch.load_file(model, "cuda:0"),
    }
    seconds, size = race(loaders | instant, is_right, rounds), model.stat().st_size
    best = min(instant, key=lambda name: seconds[name], default="InstantTensor")
    yield Row("load_file", size, seconds["gpubuf"], "safetensors", seconds["safetensors"], 6)
    yield Row("load_file", size, seconds["gpubuf"], best, seconds.get(best), 1.25)
    if bench is not None:
        yield Row(
            "load_safetensors", size, time_in_cpp(bench, model), best, seconds.get(best), 1.25
        )


def first_sleep(model: Path, expected: Tensors) -> Iterator[Row]:
    """Each runs once: only the first time does PyTorch have no pinned memory in its cache."""
    pool = gpubuf.DevicePool()
    memory = gpubuf.torch.mem_pool(pool)
    with torch.cuda.use_mem_pool(memory):
        weights = gpubuf.torch.load_file(model, "cuda:0")

    def pinned_copies() -> Tensors:
        return {
            name: torch.empty(x.shape, dtype=x.dtype, pin_memory=True).copy_(x, non_blocking=True)
            for name, x in weights.items()
        }

    ours, _ = timed(pool.sleep)
    pool.wake()
    theirs, copies = timed(pinned_copies)
    if not same(weights, expected) or not same(copies, expected):
        raise RuntimeError("the weights changed in their sleep")
    size = sum(each.nbytes for each in weights.values())
    yield Row("first sleep", size, ours, "a pinned copy of each tensor", theirs, 4)


def write_model(path: Path) -> None:
    """Random weights in the shapes of 32 layers of a language model: 288 tensors, and 3.2 GB."""
    shapes = {"norm1": (2048,), "norm2": (2048,), "down": (2048, 5504)}
    shapes |= {name: (2048, 2048) for name in "qkvo"}
    shapes |= {name: (5504, 2048) for name in ("gate", "up")}
    tensors = {
        f"layers.{layer}.{name}": torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for layer in range(32)
        for name, shape in shapes.items()
    }
    safetensors.torch.save_file(tensors, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a safetensors file; by default one is made")
    parser.add_argument("--bench", type=Path, help="gpubuf-bench, to time the C++ loader too")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder, "model.safetensors")
        if arguments.model is None:
            write_model(model)
        expected = safetensors.torch.load_file(model, "cuda:0")
        all_met = True
        for row in itertools.chain(
            first_sleep(model, expected),
            transfers(arguments.rounds),
            loading(model, expected, arguments.rounds, arguments.bench),
        ):
            print(row, flush=True)
            all_met &= row.is_met()
    raise SystemExit(0 if all_met else 1)


if __name__ == "__main__":
    main()
