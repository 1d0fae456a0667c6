#!/usr/bin/env python3
"""Loads ResNet-18 into a pool, captures it, lets it sleep and wake, and replays the same graphs.

It needs a GPU and torchvision, and takes the model.safetensors of timm/resnet18.a1_in1k.
"""

import argparse

import safetensors.torch
import torch
import torchvision

import gpubuf


def resnet(weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    with torch.device("meta"):
        model: torch.nn.Module = torchvision.models.resnet18()
    model.load_state_dict(weights, assign=True)
    return model.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    path = parser.parse_args().checkpoint

    pool = gpubuf.DevicePool()
    weights, scratch = gpubuf.torch.mem_pool(pool), gpubuf.torch.mem_pool(pool)
    with torch.cuda.use_mem_pool(weights):
        model = resnet(gpubuf.torch.load_file(path, "cuda"))
    plain = resnet(safetensors.torch.load_file(path, "cuda"))
    dtype = next(model.parameters()).dtype
    batches = [torch.randn(size, 3, 224, 224, dtype=dtype, device="cuda") for size in (8, 1)]

    stream, graphs, outputs = torch.cuda.Stream(), [], []
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        expected = [plain(images).cpu() for images in batches]
    for images in batches:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=scratch.id, stream=stream):
            outputs.append(model(images))

    def replay(index: int) -> torch.Tensor:
        outputs[index].zero_()
        graphs[index].replay()
        logits: torch.Tensor = outputs[index].cpu()
        return logits

    before = [replay(index) for index in range(len(graphs))]
    print(f"awake: {pool.stats().reserved_bytes >> 20} MiB reserved")
    pool.sleep()
    print(f"asleep: {pool.stats().reserved_bytes >> 20} MiB reserved")
    pool.wake()
    after = [replay(index) for index in range(len(graphs))]
    for graph in graphs:
        graph.reset()  # before its MemPool goes

    torch.testing.assert_close(before, expected)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    print("the outputs are PyTorch's own, and the same to the bit after the sleep")


if __name__ == "__main__":
    main()
