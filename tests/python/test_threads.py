"""Other threads run while one waits, and neither exit nor fork trips over them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sample_kernels import launch_scale, probe, scale
from torch.utils.data import DataLoader

import oncejit


def test_threads_that_miss_together_share_one_compile():
    # The callback needs the GIL while the others wait for its thread, so a waiter that kept it would hang.
    engine = oncejit.Engine(cache_dir="", emulate=32, on_event=lambda _: time.sleep(0.05))

    def run(factor):
        out = np.zeros(4, np.float32)
        launch_scale(scale(engine), out, np.ones(4, np.float32), factor)
        return out[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8))) == list(range(8))
    assert engine.counters().compiles == 1


def test_python_runs_during_an_emulated_launch(cpu):
    flags = np.zeros(3, np.int32)
    launcher = threading.Thread(target=probe("handshake").launch, args=(1, 1, flags))
    launcher.start()
    while flags[0] == 0 and launcher.is_alive():
        time.sleep(0.001)
    flags[1] = 7
    launcher.join()
    assert flags[2] == 7


BUSY = """
    import os, signal, threading, time, oncejit
    from sample_kernels import SCALE, scale
    started = threading.Event()
    def on_event(event):
        started.set()
        time.sleep(0.02)
    engine = oncejit.configure(cache_dir="", on_event=on_event)
    def warm():
        template = engine.load_source("scale", SCALE)
        kernels = template.specializations(block_size=[32, 64], negate=[False, True])
        return engine.warm_in_background(kernels, targets="sm_90", progress=lambda *_: time.sleep(0.01))
"""


@pytest.mark.parametrize(
    "script",
    [
        """
    warming = warm()
    started.wait()
    """,
        """
    warm()
    started.wait()
    oncejit.configure()
    del engine
    """,
        """
    def compile_for_good():
        while True:
            scale(oncejit.Engine(cache_dir="", on_event=on_event)).compile("sm_90")
    def call_for_good():
        while True:
            engine.devices()
    for work in (compile_for_good, compile_for_good, call_for_good):
        threading.Thread(target=work, daemon=True).start()
    started.wait()
    time.sleep(0.1)
    """,
        """
    warming = warm()
    started.wait()
    if (child := os.fork()) == 0:
        raise SystemExit(scale().compile("sm_90").code[:4] != b"\\x7fELF")
    assert os.waitpid(child, 0)[1] == 0
    """,
        """
    def interrupt(event):
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    try:
        scale(oncejit.Engine(cache_dir="", on_event=interrupt)).compile("sm_90")
        time.sleep(5)
        raise SystemExit("the interrupt was lost")
    except KeyboardInterrupt:
        pass
    """,
    ],
    ids=[
        "exit_while_warming",
        "engine_ends_while_warming",
        "exit_with_daemons",
        "fork_while_warming",
        "ctrl_c",
    ],
)
def test_background_work_ends_quietly(run_python, script):
    assert run_python(BUSY + script, PYTHONWARNINGS="ignore::DeprecationWarning").stderr == ""


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_data_loader_launches_while_its_parent_compiles():
    started = threading.Event()
    engine = oncejit.Engine(cache_dir="", emulate=32, on_event=lambda _: started.set())
    kernel = scale(engine)

    def doubled(batch):
        out = np.zeros(len(batch), np.float32)
        launch_scale(kernel, out, np.float32(batch))
        return out.tolist()

    warming = engine.warm_in_background(kernel)
    started.wait()
    loader = DataLoader(
        range(4), 2, num_workers=1, collate_fn=doubled, multiprocessing_context="fork", timeout=100
    )
    assert list(loader) == [[0, 2], [4, 6]]
    assert warming.wait().compiled == 1
