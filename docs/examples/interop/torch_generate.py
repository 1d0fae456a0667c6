#!/usr/bin/env python3
"""Loads a language model, moves it to a pool, and lets it sleep between two answers.

It needs a GPU and transformers, and takes a folder such as HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import argparse

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gpubuf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
folder = parser.parse_args().folder
prompt = AutoTokenizer.from_pretrained(folder)("A GPU is", return_tensors="pt").to("cuda")

config = AutoConfig.from_pretrained(folder)
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config).eval()
model.model.rotary_emb = type(model.model.rotary_emb)(config)  # no checkpoint has its buffers
gpubuf.torch.load_model(model, folder, device="cuda")
before = model.generate(**prompt, max_new_tokens=20, do_sample=False)

pool = gpubuf.DevicePool()
gpubuf.torch.move_to_pool(pool, model)
pool.sleep()  # the device is free for another job
pool.wake()
assert torch.equal(model.generate(**prompt, max_new_tokens=20, do_sample=False), before)
print("the tokens are the same after the sleep")
