"""gpubuf for PyTorch: copies, safetensors files, and tensors in a gpubuf pool."""

from ._torch_copies import to_device, to_host
from ._torch_files import load_file, safe_open, save_file
from ._torch_models import load_model, save_model
from ._torch_pool import install, installed_pool, mem_pool, move_to_pool

__all__ = [
    "install",
    "installed_pool",
    "load_file",
    "load_model",
    "mem_pool",
    "move_to_pool",
    "safe_open",
    "save_file",
    "save_model",
    "to_device",
    "to_host",
]
