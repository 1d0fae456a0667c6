import importlib.metadata
import importlib.resources

from support import run_python

import gpubuf


def test_the_package_is_typed_and_has_the_librarys_version():
    files = importlib.resources.files("gpubuf")
    assert (files / "py.typed").is_file() and (files / "_core.pyi").is_file()
    assert gpubuf.__version__ == importlib.metadata.version("gpubuf")


def test_it_imports_with_no_gpu_and_loads_no_other_library():
    code = """
        import sys, gpubuf
        print(sorted({"torch", "cupy", "numpy"} & set(sys.modules)))
        print("libcudart" in open("/proc/self/maps").read())
        try:
            gpubuf.to_device(b"abc")
        except gpubuf.CudaError as error:
            print(error.code in (35, 100))  # no driver, or no device
    """
    assert run_python(code, CUDA_VISIBLE_DEVICES="", GPUBUF_SIM="devices=0") == "[]\nFalse\nTrue"


def test_exit_with_live_arrays_exports_and_a_sleeping_pool_is_silent(device):
    code = """
        import gpubuf, support
        pool, sleeper = gpubuf.DevicePool(), gpubuf.DevicePool()
        cycle = [gpubuf.to_device(bytes(1000), pool=each) for each in (pool, pool, sleeper)]
        cycle += [cycle, cycle[0].__dlpack__(stream=-1), support.take(cycle[1], 1)]
        dropped_at_exit = gpubuf.to_device(b"abc").__dlpack__(stream=-1)
        sleeper.sleep()
        print("done")
    """
    assert run_python(code) == "done"


def test_exit_while_daemon_threads_copy_is_silent(device):
    code = """
        import gpubuf, sys, threading, time
        started = threading.Barrier(3)
        def work():
            x = gpubuf.to_device(bytes(1 << 16))
            out = gpubuf.to_host(x)
            started.wait()
            while True:
                gpubuf.to_host(x, out=out)
        class SlowExit:  # gives the threads time to ask for the GIL while Python ends
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.slow_exit = SlowExit()
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        print("done")
    """
    assert run_python(code) == "done"


def test_a_forked_child_gets_errors_and_leaves_the_parent_whole(device):
    code = """
        import gpubuf, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork, with threads
        x = gpubuf.to_device(b"abc")
        capsule = x.__dlpack__(stream=-1)
        if os.fork() == 0:
            for call in (lambda: gpubuf.to_host(x), lambda: gpubuf.to_device(b"d")):
                try:
                    call()
                except gpubuf.CudaError:
                    print("refused")
            del x, capsule
            gpubuf.drain()
            sys.exit()
        status = os.wait()[1]
        print(status, gpubuf.to_host(x).tobytes())
    """
    assert run_python(code) == "refused\nrefused\n0 b'abc'"
