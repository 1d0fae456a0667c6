#!/usr/bin/env python3
"""Serves images and trains a transformer on PyTorch's allocators and after gpubuf.torch.install.

It needs a GPU, and exits with 1 if the results differ or the server misses a target.
"""

import argparse
import math
import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from threading import Barrier

import torch

import gpubuf

ALLOCATORS = ["PyTorch", "expandable segments", "gpubuf"]
ROUNDS = 5
Round = Callable[[], float]  # does the same amount of work each time, and returns a checksum


def serving() -> Round:
    """Six threads with a stream each. Most requests are small, and a few are large."""
    layers: list[torch.nn.Module] = [torch.nn.Conv2d(3, 64, 7, 2, 3)]
    for width in 64, 128, 256:
        for inner, outer, stride in (width, width, 1), (width, 2 * width, 2):
            convolution = torch.nn.Conv2d(inner, outer, 3, stride, 1)
            layers += [convolution, torch.nn.BatchNorm2d(outer), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers).cuda().eval().requires_grad_(False)
    batches = [1] * 16 + [2] * 8 + [4] * 8 + [8] * 4 + [16] * 2 + [32, 64]
    clients = [(ThreadPoolExecutor(1), torch.cuda.Stream(), random.Random(n)) for n in range(6)]
    torch.cuda.synchronize()

    def serve(stream: torch.cuda.Stream, order: random.Random) -> float:
        total = 0.0
        with torch.cuda.stream(stream):
            for batch in order.sample(batches, len(batches)):
                images = torch.full((batch, 3, 224, 224), batch / 64, device="cuda")
                total += model(images).mean().item()
        return total

    def one_round() -> float:
        runs = [thread.submit(serve, stream, order) for thread, stream, order in clients]
        return sum(run.result() for run in runs)

    return one_round


def training() -> Round:
    """One stream, and sequences of seven lengths."""
    nn, words, width, order = torch.nn, 8192, 512, random.Random(1)
    layers = [
        nn.TransformerEncoderLayer(width, 8, dropout=0.0, batch_first=True, norm_first=True)
        for _ in range(6)
    ]
    model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=3e-4)

    def one_round() -> float:
        for length in order.sample(range(128, 513, 64), 7):
            tokens = torch.randint(words, (16, length), device="cuda")
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            checksum = float(loss.item())
        return checksum

    return one_round


def measure(job: Callable[[], Round], allocator: str, together: Barrier) -> tuple[float, ...]:
    """The median seconds of a round, the peak of reserved bytes, and the checksum."""
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{'expandable' in allocator}"
    if allocator == "gpubuf":
        gpubuf.torch.install()
    torch.manual_seed(1)
    torch.set_float32_matmul_precision("high")
    one_round, seconds = job(), []
    one_round()
    for turn in ALLOCATORS * ROUNDS:
        together.wait()
        if turn == allocator:
            start = time.perf_counter()
            checksum = one_round()
            seconds.append(time.perf_counter() - start)
    together.wait()  # a process that exits would disturb the one being timed
    if allocator == "gpubuf":
        reserved = gpubuf.torch.installed_pool().stats().peak_reserved_bytes
    else:
        reserved = torch.cuda.max_memory_reserved()
        if allocator != "PyTorch" and not torch.cuda.memory_snapshot()[0]["is_expandable"]:
            raise RuntimeError("PyTorch did not take up expandable segments")
    return statistics.median(seconds), reserved, checksum


def compare(job: Callable[[], Round]) -> bool:
    # A process can have only one allocator.
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(len(ALLOCATORS), context) as processes:
        together = manager.Barrier(len(ALLOCATORS), timeout=60)
        runs = [processes.submit(measure, job, name, together) for name in ALLOCATORS]
        failures = [failure for run in runs if (failure := run.exception())]
    if failures:
        raise SystemExit("\n".join(str(failure.__cause__) for failure in failures))
    results = [run.result() for run in runs]
    for name, (seconds, reserved, _) in zip(ALLOCATORS, results, strict=True):
        print(f"{job.__name__}, {name}: {seconds * 1e3:.1f} ms a round, {reserved / 2**20:.0f} MiB")
    if not all(math.isclose(each[2], results[0][2], rel_tol=0.01) for each in results):
        raise SystemExit(f"the results differ: {[each[2] for each in results]}")
    if job is not serving:
        return True
    speed, memory = results[1][0] / results[2][0], results[2][1] / results[1][1]
    for ratio, target, is_met in (
        (speed, "speed 1x", speed >= 1),
        (memory, "memory 0.5x", memory <= 0.5),
    ):
        verdict = "met" if is_met else "MISSED"
        print(f"beside expandable segments: {ratio:.2f}x, target {target}: {verdict}")
    return speed >= 1 and memory <= 0.5


def main() -> None:
    jobs = {"serving": serving, "training": training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    met = [compare(jobs[name]) for name in parser.parse_args().jobs]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
