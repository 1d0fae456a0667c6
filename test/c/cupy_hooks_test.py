"""CuPy on gpubuf_malloc and gpubuf_free: arrays are dropped under work on several streams."""

import ctypes
import importlib.util
import sys

if importlib.util.find_spec("cupy") is None:
    print("skipped: needs CuPy")
    sys.exit(77)

import cupy

hooks = ctypes.CDLL(sys.argv[1])
malloc, free = (ctypes.cast(f, ctypes.c_void_p).value for f in (hooks.hook_malloc, hooks.hook_free))
cupy.cuda.set_allocator(cupy.cuda.memory.CFunctionAllocator(0, malloc, free, hooks).malloc)

late_sum = cupy.RawKernel(
    """extern "C" __global__ void late_sum(const int* x, int n, int* out) {
      for (const long long start = clock64(); clock64() - start < 1000000;) {}
      *out = x[0] + x[n - 1];
    }""",
    "late_sum",
)
streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
rounds = 400
sums = cupy.empty(rounds, cupy.int32)
for i in range(rounds):
    with streams[i % len(streams)]:
        x = cupy.full(1000 if i % 3 else 1 << 20, i, cupy.int32)
        late_sum((1,), (1,), (x, cupy.int32(x.size), sums[i:]))
        del x
cupy.cuda.Device().synchronize()
assert sums.get().tolist() == [2 * i for i in range(rounds)]
assert hooks.frees() >= rounds
