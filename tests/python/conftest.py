import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import oncejit

NO_GPU = "needs a GPU"
WARP_SIZE = int(os.environ.get("ONCEJIT_TEST_WARP_SIZE") or 32)


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory, request):
    """One cache for the session, which pytest-xdist's workers share."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if hasattr(request.config, "workerinput") else folder) / "cache"


def configured(device, cache_dir):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip(NO_GPU)
    oncejit.configure(cache_dir=cache_dir, emulate=WARP_SIZE if device == "cpu" else 0)
    return device


@pytest.fixture
def device(cache_dir):
    """The GPU where there is one, else the CPU with the emulator. The default engine is a new one for it."""
    return configured("cuda" if torch.cuda.is_available() else "cpu", cache_dir)


@pytest.fixture
def cpu(cache_dir):
    """`device`, but always the emulator."""
    return configured("cpu", cache_dir)


@pytest.fixture
def cuda(cache_dir):
    """`device`, but always the GPU: the test skips without one."""
    return configured("cuda", cache_dir)


@pytest.fixture
def run_python(tmp_path, cache_dir):
    """Runs a script in a new process on the emulator, and requires that it ends well."""

    def run(script, **variables):
        variables = {"ONCEJIT_EMULATE": "32", "ONCEJIT_CACHE_DIR": str(cache_dir), **variables}
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env=os.environ | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
