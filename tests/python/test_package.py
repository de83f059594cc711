import json
import os
import re
import subprocess
import sys
from importlib import reload
from importlib.metadata import distribution
from pathlib import Path

import pytest
import torch
from sample_kernels import SCALE
from torch.torch_version import TorchVersion

import oncejit
import oncejit.torch
from oncejit._nvrtc import installed_nvrtc

ROOT = Path(__file__).parents[2]


def test_pytorch_below_the_declared_range_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    (minor,) = re.findall(r'"torch>=2\.(\d+),', (ROOT / "pyproject.toml").read_text())
    monkeypatch.setattr(torch, "__version__", TorchVersion(f"2.{int(minor) - 1}.1+cu126"))
    with pytest.raises(ImportError, match=rf"need PyTorch 2\.{minor} or later, and this is 2\."):
        reload(oncejit.torch)
    monkeypatch.setattr(torch, "__version__", TorchVersion(f"2.{minor}.0a0"))
    reload(oncejit.torch)


@pytest.mark.parametrize(
    ("version", "wanted"),
    [
        ("cuda: Optional[str] = '13.0'", "cu13/lib/libnvrtc.so.13"),
        ("cuda = '12.8'", "cuda_nvrtc/lib/libnvrtc.so.12"),
        ("cuda = '11.8'", None),
        ("cuda: Optional[str] = None", "cu13/lib/libnvrtc.so.13"),
    ],
)
def test_nvrtc_is_of_pytorchs_cuda(tmp_path, monkeypatch, version, wanted):
    for name in (
        "torch/__init__.py",
        "nvidia/cu13/lib/libnvrtc.so.13",
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '2.8.0'\n{version}\n")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        for module in ("torch", "nvidia"):
            patch.delitem(sys.modules, module, raising=False)
        patch.delenv("ONCEJIT_NVRTC", raising=False)
        assert installed_nvrtc() == (wanted and tmp_path / "nvidia" / wanted)
        patch.setenv("ONCEJIT_NVRTC", "/chosen/libnvrtc.so")
        assert installed_nvrtc() is None


def test_the_installed_package_stands_alone(tmp_path):
    """ONCEJIT_WHEEL is anything that pip installs. Beside it there are only pytest and NVIDIA's wheels."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "ONCEJIT", "PYTEST"))
    }
    environment["ONCEJIT_CACHE_DIR"] = str(tmp_path / "cache")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "ONCEJIT_WHEEL" in os.environ, "run this with ./dev pytest, or set ONCEJIT_WHEEL"
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        os.environ["ONCEJIT_WHEEL"],
    )
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    backports = ("exceptiongroup", "tomli", "typing_extensions") if sys.version_info < (3, 11) else ()
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments", *backports):
        for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"}:
            (site / top).symlink_to(distribution(name).locate_file(top))
    (site / "nvidia").symlink_to(
        next(folder for folder in installed_nvrtc().parents if folder.name == "nvidia")
    )
    assert all((site / "oncejit" / name).exists() for name in ("py.typed", "_native.pyi"))

    (tmp_path / "scale.cu").write_text(SCALE)
    compile_scale = ("compile", "scale.cu", "--target", "sm_90", "--set", "T=f16", "--json")
    first = json.loads(run(python.with_name("oncejit"), *compile_scale))
    second = json.loads(run(python, "-m", "oncejit", *compile_scale))
    assert (first["outcome"], second["outcome"]) == ("compiled", "disk")
    demo = json.loads(run(python.with_name("oncejit"), "demo", "--steps", "3", "--json"))
    assert (demo["shapes"], demo["compiles"]) == (3, 1)
    (tmp_path / "test_user.py").write_text(f"""
import oncejit
def test_user(compile_count):
    assert oncejit.load("scale.cu").specialize(T="f16").compile("sm_90").key == {first["key"]!r}
    assert (compile_count.compiles, compile_count.specializations) == (0, 1)
    oncejit.load("scale.cu").specialize(T="f32").compile("sm_90")
    loaded = [line for line in open("/proc/self/maps") if "liboncejit" in line or "libnvrtc" in line]
    assert "libnvrtc" in str(loaded) and all("-packages/" in line for line in loaded)
""")
    assert "1 passed" in run(python, "-m", "pytest", "test_user.py")
    assert (site / f"oncejit-{oncejit.__version__}.dist-info").exists()
