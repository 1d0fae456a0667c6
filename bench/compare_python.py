#!/usr/bin/env python3
"""Times gpubuf beside PyTorch, safetensors and InstantTensor, and checks its targets.

It needs a GPU and PyTorch. Contenders take turns, and each one's bytes are verified. It exits with
1 if a target is missed or its rival is not installed.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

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
        start = f"{self.job}: {self.size / self.ours / 1e9:.3g} GB/s; {self.rival}"
        if self.theirs is None:
            return f"{start}: skipped, so the target of {self.target}x is not checked"
        return (
            f"{start}: {self.size / self.theirs / 1e9:.3g} GB/s; {self.theirs / self.ours:.2f}x, "
            f"target {self.target:.3g}x: {'met' if self.is_met() else 'MISSED'}"
        )


@dataclass
class MemoryRow:
    job: str
    share: float
    target: float

    def is_met(self) -> bool:
        return self.share <= self.target

    def __str__(self) -> str:
        verdict = "met" if self.is_met() else "MISSED"
        return f"{self.job}: {self.share:.3f}x the weights, target {self.target}x: {verdict}"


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


def spend(expected: Tensors, tensors: Tensors) -> bool:
    """Compares, and spoils the tensors, since the next loader may get their memory again."""
    right = same(tensors, expected)
    for tensor in tensors.values():
        tensor.reshape(-1).view(torch.uint8).zero_()
    return right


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


def tensor_transfers(size: int, repeats: int, target: float, rounds: int) -> Iterator[Row]:
    host = torch.from_numpy(numpy.random.default_rng(0).integers(0, 256, size, numpy.uint8))
    device = host.cuda()

    def is_right(result: torch.Tensor) -> bool:
        right = bool(torch.equal(result.cuda(), device))
        result.zero_()
        return right

    def repeat(copy: Callable[[torch.Tensor], torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        for _ in range(repeats - 1):
            copy(source)
        return copy(source)

    for ours, theirs, source in (
        (gpubuf.torch.to_device, torch.Tensor.cuda, host),
        (gpubuf.torch.to_host, torch.Tensor.cpu, device),
    ):
        jobs = {"gpubuf": partial(repeat, ours, source), "PyTorch": partial(repeat, theirs, source)}
        seconds, job = race(jobs, is_right, rounds), f"torch.{ours.__name__} of {size} bytes"
        yield Row(job, size * repeats, seconds["gpubuf"], "PyTorch", seconds["PyTorch"], target)


def language_model(folder: Path, rounds: int) -> Iterator[Row | MemoryRow]:
    """A cached model of 3.1 GB in four shards, whole and by eighths."""
    if importlib.util.find_spec("transformers") is None:
        yield Row("load_model", 0, 1, "transformers", None, 2.5)
        return
    from transformers import AutoModelForCausalLM, LlamaConfig, logging

    logging.disable_progress_bar()
    sizes = {"hidden_size": 2048, "intermediate_size": 5504, "num_hidden_layers": 28}
    config = LlamaConfig.from_dict(sizes | {"num_attention_heads": 16, "dtype": "bfloat16"})
    with torch.device("cuda"):
        saved = AutoModelForCausalLM.from_config(config)
    saved.save_pretrained(folder, max_shard_size="800MB")
    expected = saved.state_dict()
    size = sum(each.nbytes for each in expected.values())

    def load() -> Tensors:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
        model.model.rotary_emb = type(model.model.rotary_emb)(config)
        gpubuf.torch.load_model(model, folder, device="cuda")
        return dict(model.state_dict())

    def from_pretrained() -> Tensors:
        return dict(AutoModelForCausalLM.from_pretrained(folder, device_map="cuda").state_dict())

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    load()
    yield MemoryRow("load_model", (torch.cuda.max_memory_reserved() - before) / size, 1.05)
    seconds = race({"gpubuf": load, "theirs": from_pretrained}, partial(spend, expected), rounds)
    yield Row("load_model", size, seconds["gpubuf"], "from_pretrained", seconds["theirs"], 2.5)

    def eighth(shape: Sequence[int], axis: int) -> tuple[slice, ...]:
        part = shape[axis] // 8
        return (*[slice(None)] * (axis % len(shape)), slice(3 * part, 4 * part))

    def parts(safe_open: Callable[..., Any], axis: int) -> Tensors:
        tensors = {}
        for shard in folder.glob("*.safetensors"):
            with safe_open(shard, "pt", device="cuda:0") as file:
                for name in file.keys():
                    stored = file.get_slice(name)
                    tensors[name] = stored[eighth(stored.get_shape(), axis)]
        return tensors

    for way, axis in ("rows", 0), ("columns", -1):
        wanted = {name: x[eighth(x.shape, axis)].contiguous() for name, x in expected.items()}
        jobs = {
            "gpubuf": partial(parts, gpubuf.torch.safe_open, axis),
            "theirs": partial(parts, safetensors.safe_open, axis),
        }
        seconds, job = race(jobs, partial(spend, wanted), rounds), f"an eighth by {way}"
        yield Row(job, size // 8, seconds["gpubuf"], "safetensors", seconds["theirs"], 3)


def loading_on_host(model: Path, expected: Tensors, rounds: int) -> Iterator[Row]:
    """safetensors only maps the file, so each loader's time includes a look at every page."""

    def load(load_file: Callable[[Path], Tensors]) -> Tensors:
        tensors = load_file(model)
        for tensor in tensors.values():
            tensor.reshape(-1).view(torch.uint8)[::4096].max()
        return tensors

    jobs = {
        "gpubuf": partial(load, gpubuf.torch.load_file),
        "theirs": partial(load, safetensors.torch.load_file),
    }
    seconds, size = race(jobs, partial(same, expected=expected), rounds), model.stat().st_size
    yield Row("load_file to the CPU", size, seconds["gpubuf"], "safetensors", seconds["theirs"], 1)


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
    instant = instant_loaders(model)
    loaders: dict[str, Callable[[], Tensors]] = {
        "gpubuf": lambda: gpubuf.torch.load_file(model, "cuda:0"),
        "safetensors": lambda: safetensors.torch.load_file(model, "cuda:0"),
    }
    seconds, size = race(loaders | instant, partial(spend, expected), rounds), model.stat().st_size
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


def rows(arguments: argparse.Namespace, folder: Path) -> Iterator[Row | MemoryRow]:
    rounds = arguments.rounds
    if "files" in arguments.groups:
        model = arguments.model or folder / "model.safetensors"
        if arguments.model is None:
            write_model(model)
        expected = safetensors.torch.load_file(model, "cuda:0")
        yield from first_sleep(model, expected)
        yield from loading(model, expected, rounds, arguments.bench)
        yield from loading_on_host(model, expected, rounds)
    if "transfers" in arguments.groups:
        yield from transfers(rounds)
        yield from tensor_transfers(GIB, 1, 4, rounds)
        yield from tensor_transfers(1024, 2000, 1 / 1.2, rounds)
    if "model" in arguments.groups:
        yield from language_model(folder / "shards", rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a safetensors file; by default one is made")
    parser.add_argument("--bench", type=Path, help="gpubuf-bench, to time the C++ loader too")
    parser.add_argument("--rounds", type=int, default=5)
    groups = ["files", "transfers", "model"]
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        all_met = True
        for row in rows(arguments, Path(folder)):
            print(row, flush=True)
            all_met &= row.is_met()
    raise SystemExit(0 if all_met else 1)


if __name__ == "__main__":
    main()
