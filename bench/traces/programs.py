#!/usr/bin/env python3
"""PyTorch programs with several streams: records their traces, and runs them on each allocator.

The weights and data are random, since only the sizes matter. Needs a GPU, torch and transformers.
"""

import argparse
import os
import queue
import random
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

COMPUTE_STREAMS = 4
REQUESTS_PER_STREAM = 6
LAYERS = 4
PROMPT_TOKENS = (16, 900)
ANSWER_TOKENS = (2, 7)
MAX_TRACE_BYTES = 390_000
RIVALS = {"cudaMallocAsync": "backend:cudaMallocAsync", "expandable": "expandable_segments:True"}


def serve(
    model: torch.nn.Module,
    copies: torch.cuda.Stream,
    compute: torch.cuda.Stream,
    rng: random.Random,
) -> Iterator[bool]:
    """Serves one stream's requests, and yields after each token that it has queued."""
    for _ in range(REQUESTS_PER_STREAM):
        prompt = torch.randint(model.config.vocab_size, (1, rng.randint(*PROMPT_TOKENS)))
        with torch.cuda.stream(copies):
            tokens = prompt.pin_memory().to("cuda", non_blocking=True)
        compute.wait_stream(copies)
        tokens.record_stream(compute)

        cache = None
        for _ in range(rng.randint(*ANSWER_TOKENS)):
            with torch.cuda.stream(compute):
                output = model(input_ids=tokens, past_key_values=cache, use_cache=True)
                cache, tokens = output.past_key_values, output.logits[:, -1:].argmax(-1)
                del output
            copies.wait_stream(compute)
            tokens.record_stream(copies)
            with torch.cuda.stream(copies):
                tokens.to("cpu", non_blocking=True)
            yield True


def gpt2_serving() -> None:
    """Four streams each serve one request at a time, and a fifth carries prompts and answers."""
    from transformers import GPT2Config, GPT2LMHeadModel

    rng = random.Random(7)
    with torch.device("cuda"):
        model: Any = GPT2LMHeadModel(GPT2Config(n_layer=LAYERS))
    model.half().eval()
    torch.cuda.synchronize()

    copies = torch.cuda.Stream()
    servers = [serve(model, copies, torch.cuda.Stream(), rng) for _ in range(COMPUTE_STREAMS)]
    with torch.no_grad():
        while servers:
            servers = [server for server in servers if next(server, False)]
    torch.cuda.synchronize()


def in_threads(*jobs: Callable[[], None]) -> None:
    with ThreadPoolExecutor(len(jobs)) as threads:
        for result in [threads.submit(job) for job in jobs]:
            result.result()


def speech() -> None:
    """Three threads, each with a stream, encode clips of 2 to 30 s and search a beam over them."""
    with torch.device("cuda"):
        front = nn.Sequential(nn.Conv1d(257, 768, 3), nn.GELU(), nn.Conv1d(768, 768, 3, 2)).half()
        layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).half().eval()
        head = nn.Linear(768, 8192).half()
        window = torch.hann_window(512)
    torch.cuda.synchronize()

    def transcribe(rng: random.Random) -> None:
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            for _ in range(16):
                samples = 16_000 * rng.choice((2, 5, 10, 20, 30))
                clips = torch.randn(rng.choice((1, 4, 8, 16)), samples).cuda()
                spectra = torch.stft(clips, 512, 160, window=window, return_complex=True).abs()
                frames = encoder(front(spectra.log1p().half()).transpose(1, 2))
                head(frames).float().log_softmax(-1).topk(8).indices.cpu()

    in_threads(*(partial(transcribe, random.Random(seed)) for seed in range(3)))


def recommender() -> None:
    """One thread uploads ragged batches, one trains on stream 0, and one scores the catalogue."""
    items, steps = 500_000, 60
    with torch.device("cuda"):
        tables = nn.ModuleList(nn.EmbeddingBag(items, 64, sparse=True) for _ in range(4))
        tower = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 1))
        catalogue = torch.randn(items, 64)
    optimizer = torch.optim.SGD([*tables.parameters(), *tower.parameters()], lr=0.01)
    batches: queue.Queue[tuple[torch.Tensor, torch.Tensor]] = queue.Queue(3)
    torch.cuda.synchronize()

    def load() -> None:
        rng = random.Random(1)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(steps):
                lengths = torch.randint(1, rng.randint(5, 40), (rng.randint(2048, 16384),))
                indices = torch.randint(items, (int(lengths.sum()),))
                batches.put((indices.cuda(), (lengths.cumsum(0) - lengths).cuda()))

    def train() -> None:
        for _ in range(steps):
            indices, offsets = batches.get(timeout=60)
            features = torch.cat([table(indices, offsets) for table in tables], 1)
            tower(features).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.current_stream().synchronize()  # before the loader's tensors are dropped

    def score() -> None:
        rng = random.Random(2)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(steps):
                users = torch.randn(rng.randint(8, 256), 64).cuda()
                (users @ catalogue.T).topk(100).indices.cpu()

    in_threads(load, train, score)


PROGRAMS = {program.__name__: program for program in (gpt2_serving, speech, recommender)}


def run(name: str) -> None:
    torch.manual_seed(7)
    # cuDNN's attention would build a plan for every new length, which takes most of the time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    PROGRAMS[name]()


def trace_lines(events: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A block that another stream used is freed where PyTorch saw that use end."""
    yield "# gpubuf-trace 2\n"
    slots: dict[int, int] = {}
    vacant: list[int] = []
    streams: dict[int, int] = {}
    for event in events:
        if event["action"] == "alloc":
            slot = vacant.pop() if vacant else len(slots)
            slots[event["addr"]] = slot
            yield f"a {slot} {event['size']} {streams.setdefault(event['stream'], len(streams))}\n"
        elif event["action"] == "free_completed" and event["addr"] in slots:
            vacant.append(slots.pop(event["addr"]))
            yield f"f {vacant[-1]}\n"


def record(name: str, path: Path) -> None:
    torch.cuda.init()
    torch.cuda.memory._record_memory_history(context=None, stacks="python", max_entries=1_000_000)
    run(name)
    events = torch.cuda.memory._snapshot()["device_traces"][torch.cuda.current_device()]

    whole = "".join(trace_lines(events))
    kept = whole[: whole.rindex("\n", 0, MAX_TRACE_BYTES) + 1]
    path.write_text(kept)
    print(f"{path}: {len(kept.splitlines())} of {len(whole.splitlines())} lines")


def peak_reserved(name: str, allocator: str) -> int:
    if allocator != "gpubuf":
        run(name)
        return int(torch.cuda.max_memory_reserved())
    import gpubuf

    gpubuf.torch.install()
    run(name)
    return gpubuf.DevicePool.default_pool().stats().peak_reserved_bytes


def compare(name: str) -> bool:
    """Each allocator has a process of its own. Tells whether gpubuf reserved the least."""
    peaks = {}
    for allocator in ("gpubuf", *RIVALS):
        command = [sys.executable, __file__, name, "--on", allocator]
        settings = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": RIVALS.get(allocator, "")}
        peaks[allocator] = int(subprocess.check_output(command, env=settings))
    print(name, *(f"{allocator}: {peak >> 20} MiB" for allocator, peak in peaks.items()), sep="; ")
    return peaks["gpubuf"] == min(peaks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=PROGRAMS)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--record", type=Path, help="write the trace to this file")
    action.add_argument("--on", choices=("gpubuf", *RIVALS), help="print the peak reserved bytes")
    options = parser.parse_args()
    if options.record:
        record(options.program, options.record)
    elif options.on:
        print(peak_reserved(options.program, options.on))
    elif not compare(options.program):
        sys.exit("the target is missed")


if __name__ == "__main__":
    main()
