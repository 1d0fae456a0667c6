#!/usr/bin/env python3
"""Trains a small transformer on PyTorch's allocators and on a DevicePool, and compares them.

usage: torch_training.py PATH/libtorch_allocator.so
"""

import ctypes
import math
import multiprocessing
import os
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

ALLOCATORS = ["PyTorch", "PyTorch, expandable segments", "gpubuf"]
VOCABULARY, WIDTH, LAYERS, BATCH = 8192, 512, 6, 16
LENGTHS = list(range(128, 513, 64))
ROUNDS = 6  # over all the lengths, in a new order each time; the first is not timed


def choose_allocator(name, library):
    """Returns a function that gives the peak of reserved bytes. Call it before any use of CUDA."""
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{'expandable' in name}"
    import torch

    if name != "gpubuf":
        return torch.cuda.max_memory_reserved
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        library, "gpubuf_torch_allocate", "gpubuf_torch_free")
    torch.cuda.memory.change_current_allocator(allocator)
    peak_reserved = ctypes.CDLL(library).gpubuf_torch_peak_reserved
    peak_reserved.restype = ctypes.c_size_t
    return lambda: peak_reserved(torch.cuda.current_device())


def make_step():
    import torch
    from torch import nn

    torch.manual_seed(1)
    torch.set_float32_matmul_precision("high")
    layers = [nn.TransformerEncoderLayer(WIDTH, 8, dropout=0.0, batch_first=True, norm_first=True)
              for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=3e-4)

    def step(length):
        tokens = torch.randint(VOCABULARY, (BATCH, length), device="cuda")
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()  # waits for the whole step

    return step


def train(name, library, warmed_up, turn):
    peak_reserved = choose_allocator(name, library)
    step, order = make_step(), random.Random(1)

    def one_round():
        start = time.perf_counter()
        losses = [step(length) for length in order.sample(LENGTHS, len(LENGTHS))]
        return (time.perf_counter() - start) / len(LENGTHS), losses[-1]

    one_round()
    warmed_up.wait(timeout=120)
    with turn:
        seconds, losses = zip(*(one_round() for _ in range(ROUNDS - 1)))
    warmed_up.wait(timeout=120)  # a process that exits would disturb the one being timed
    return statistics.median(seconds), peak_reserved(), losses[-1]


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    library = os.path.abspath(sys.argv[1])

    # A process can have only one allocator. They start together, and are timed one at a time.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(ALLOCATORS), context) as processes:
        warmed_up, turn = manager.Barrier(len(ALLOCATORS)), manager.Lock()
        runs = [processes.submit(train, name, library, warmed_up, turn) for name in ALLOCATORS]
        for run in runs:
            run.add_done_callback(lambda done: done.exception() and warmed_up.abort())
        failures = [run.exception() for run in runs if run.exception()]
    for failure in failures:
        print(failure.__cause__ or failure, file=sys.stderr)
    if failures:
        sys.exit(1)

    results = [run.result() for run in runs]
    print(f"{'allocator':<30}{'ms a step':>10}{'peak reserved MiB':>19}{'last loss':>11}")
    for name, (seconds, reserved, loss) in zip(ALLOCATORS, results):
        print(f"{name:<30}{seconds * 1e3:>10.2f}{reserved / 2**20:>19.0f}{loss:>11.4f}")
    if not all(math.isclose(loss, results[0][2], rel_tol=0.01) for _, _, loss in results):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
