#!/usr/bin/env python3
"""Records the allocations of a small GPT-2 server in PyTorch, as a trace of version 2.

Four streams each serve one request at a time, and a fifth carries prompts and answers. The weights
are random, since only the sizes matter. Needs a GPU, torch and transformers.
"""

import argparse
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel

COMPUTE_STREAMS = 4
REQUESTS_PER_STREAM = 6
LAYERS = 4
PROMPT_TOKENS = (16, 900)
ANSWER_TOKENS = (2, 7)
MAX_TRACE_BYTES = 390_000


def serve(
    model: GPT2LMHeadModel,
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


def run_server() -> None:
    rng = random.Random(7)
    torch.manual_seed(7)
    # cuDNN's attention would build a plan for every new length, which takes most of the time.
    torch.backends.cuda.enable_cudnn_sdp(False)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the trace to write")
    path: Path = parser.parse_args().file

    torch.cuda.init()
    torch.cuda.memory._record_memory_history(context=None, stacks="python", max_entries=1_000_000)
    run_server()
    events = torch.cuda.memory._snapshot()["device_traces"][torch.cuda.current_device()]

    whole = "".join(trace_lines(events))
    kept = whole[: whole.rindex("\n", 0, MAX_TRACE_BYTES) + 1]
    path.write_text(kept)
    print(f"{path}: {len(kept.splitlines())} of {len(whole.splitlines())} lines")


if __name__ == "__main__":
    main()
