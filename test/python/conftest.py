import importlib

import pytest
import support

import gpubuf


@pytest.fixture(scope="session")
def device():
    """For tests that need a device, real or simulated."""
    try:
        return gpubuf.DevicePool.default_pool().device
    except gpubuf.CudaError as error:
        if support.SIMULATED:
            raise
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture
def pool(device):
    return gpubuf.DevicePool()


@pytest.fixture
def cuda():
    """The simulator's runtime, whose queued work runs as late as it may."""
    if not support.SIMULATED:
        pytest.skip("needs the simulator")
    return support.Cuda()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture(scope="session")
def gpu(device):
    if support.SIMULATED:
        pytest.skip("needs a GPU, and this build is for the simulator")


@pytest.fixture(scope="session")
def torch_on_gpu(gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return torch


@pytest.fixture(scope="session")
def cupy(gpu):
    return pytest.importorskip("cupy", reason="needs CuPy")


@pytest.fixture
def theirs(torch):
    return importlib.import_module("safetensors.torch")


@pytest.fixture(params=["cpu", "cuda"])
def where(request, torch):
    if request.param == "cuda":
        request.getfixturevalue("torch_on_gpu")
    return request.param
