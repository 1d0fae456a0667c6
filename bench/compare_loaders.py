#!/usr/bin/env python3
"""Times load_safetensors beside each mode of InstantTensor, on one cached safetensors file.

It needs a GPU, PyTorch and instanttensor. Both loaders keep every tensor, and have warm pools.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import instanttensor
import safetensors.torch
import torch

ROUNDS = 7
TARGET = 1.25

Tensors = dict[str, torch.Tensor]


def time_gpubuf(bench: Path, model: Path) -> float:
    output = subprocess.run(
        [bench, "--filter", "jobs/safetensors", "--json"],
        env=os.environ | {"GPUBUF_BENCH_SAFETENSORS": str(model)},
        check=True,
        stdout=subprocess.PIPE,
    ).stdout
    results = json.loads(output)["rows"][0]["results"]
    return next(float(each["median"]) for each in results if each["contender"] == "gpubuf")


def load_instantly(model: Path, backend: instanttensor.Backend) -> Tensors:
    with instanttensor.safe_open(str(model), framework="pt", device=0, backend=backend) as file:
        tensors = dict(file.tensors())
    torch.cuda.synchronize()
    return tensors


def time_loader(load: Callable[[], Tensors], expected: Tensors) -> float:
    tensors = load()
    for name, tensor in expected.items():
        ours, theirs = (each.reshape(-1).view(torch.uint8) for each in (tensor, tensors[name]))
        if not torch.equal(ours, theirs.cpu()):
            raise RuntimeError(f"{name} has wrong bytes")
    seconds = []
    for _ in range(ROUNDS):
        tensors.clear()
        start = time.perf_counter()
        tensors = load()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the program gpubuf-bench")
    parser.add_argument("model", type=Path, help="a safetensors file")
    arguments = parser.parse_args()
    gigabytes = arguments.model.stat().st_size / 1e9

    ours = time_gpubuf(arguments.bench.resolve(), arguments.model)
    print(f"gpubuf: {gigabytes / ours:.1f} GB/s")
    expected = safetensors.torch.load_file(arguments.model)
    rivals = []
    for backend in instanttensor.Backend:
        try:
            rivals.append(time_loader(partial(load_instantly, arguments.model, backend), expected))
            print(f"InstantTensor {backend.name}: {gigabytes / rivals[-1]:.1f} GB/s")
        except (RuntimeError, ValueError) as error:
            print(f"InstantTensor {backend.name}: failed: {error}")
    if not rivals:
        raise SystemExit("no mode of InstantTensor works here")
    print(f"gpubuf is {min(rivals) / ours:.2f}x its best mode; the target is {TARGET}x")


if __name__ == "__main__":
    main()
