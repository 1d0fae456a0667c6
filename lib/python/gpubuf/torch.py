"""gpubuf for PyTorch: safetensors files, and PyTorch's cache on a gpubuf pool."""

from ._torch_files import load_file, save_file
from ._torch_pool import mem_pool

__all__ = ["load_file", "mem_pool", "save_file"]
