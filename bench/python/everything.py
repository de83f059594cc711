"""Runs the benchmarks behind every published figure and plot, and keeps each part's output in a folder."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent


@dataclass
class Part:
    command: list[str | Path]
    needs: list[str | Path] = field(default_factory=list)  # files, and the names that `is_present` knows
    environment: dict[str, str | Path] = field(default_factory=dict)


def parts(build: Path, out: Path) -> dict[str, Part]:
    def script(name: str, needs: list[str | Path], *arguments: str | Path) -> Part:
        command = [sys.executable, HERE / f"{name}.py", *arguments]
        return Part(command, ["a GPU", "torch", *needs], {"ONCEJIT_SERVER": build / "example_server"})

    bench, fake_cuda, rope = build / "oncejit_bench", build / "fake_cuda", out / "rope.json"
    amd = [build / "oncejit", "warm", "rms_norm", "gated", "cross_entropy", "--target", "gfx942", "--jobs"]
    libraries = os.pathsep.join(filter(None, [str(fake_cuda), os.getenv("LD_LIBRARY_PATH")]))
    tune = [build / "oncejit", "tune", "--set", "T=bf16"]
    return {
        "core": Part([bench]),
        "c_interface": Part([bench, "--benchmark_filter=^c_"], [fake_cuda], {"LD_LIBRARY_PATH": libraries}),
        "large_cache": Part([build / "oncejit_bench_large_cache"], [build / "oncejit"]),
        "remote": Part([build / "oncejit_bench_remote"], ["redis-server"]),
        "amd_1_job": Part([*amd, "1"], ["HIPRTC"]),
        "amd_2_jobs": Part([*amd, "2"], ["HIPRTC"]),
        "tune_rope": Part([*tune, "rope", "--set", "interleaved=false"], ["a GPU"]),
        "tune_gated": Part([*tune, "gated"], ["a GPU"]),
        "launch": script("launch", ["cupy"]),
        "rope": script("rope", ["liger_kernel", "transformers"], "--output", rope),
        "plots": Part([sys.executable, HERE / "plots.py", "--input", rope, "--folder", out], [rope, "matplotlib"]),
        "operations": script("operations", ["liger_kernel"]),
        "training": script("training", ["liger_kernel", "transformers"]),
        "serving": script("serving", []),
        "server_load": script("server_load", [build / "example_server", "transformers"]),
        "wide": script("wide", ["liger_kernel"], "--out", out / "wide.json"),
    }  # fmt: skip


def succeeds(*command: str | Path) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def is_present(need: str | Path, build: Path) -> bool:
    match need:
        case Path():
            return need.exists()
        case "a GPU":
            return succeeds("nvidia-smi", "--list-gpus")
        case "redis-server":
            return succeeds(need, "--version")
        case "HIPRTC":
            words = ["--cache-dir", "", "compile", "cross_entropy", "--target", "gfx942", "--set", "T=f32"]
            return succeeds(build / "oncejit", *words)
    return importlib.util.find_spec(need) is not None


def run(part: Part, log: Path) -> tuple[bool, str]:
    """Each part starts with an empty cache of oncejit's."""
    start, before = time.perf_counter(), os.times()
    with tempfile.TemporaryDirectory() as cache, log.open("w") as file:
        environment = os.environ | {"ONCEJIT_CACHE_DIR": cache} | part.environment
        status = subprocess.run(
            part.command, env=environment, stdout=file, stderr=subprocess.STDOUT
        ).returncode
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    outcome = f"FAILED with status {status}" if status else "done"
    return status == 0, f"{outcome} in {time.perf_counter() - start:.1f} s, with {cpu:.1f} s of CPU"


def main() -> None:
    names = list(parts(Path(), Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of {', '.join(names)}")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder of the built programs")
    parser.add_argument("--out", type=Path, help="the folder for the output; by default BUILD/figures")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"no part is called {', '.join(sorted(unknown))}; choose among {', '.join(names)}")
    build = options.build.resolve()
    out = (options.out or build / "figures").resolve()
    out.mkdir(parents=True, exist_ok=True)
    if (build / "python/oncejit").is_dir():
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{build}/python", os.getenv("PYTHONPATH")]))

    summary, failed = [], False
    for name in options.parts or names:
        part, log = parts(build, out)[name], out / f"{name}.txt"
        needs = [Path(part.command[0]), *part.needs]
        if missing := next((need for need in needs if not is_present(need, build)), None):
            outcome = f"skipped, since it needs {missing}"
        else:
            print(f"== {name}", flush=True)
            passed, outcome = run(part, log)
            print(log.read_text(errors="replace"), flush=True)
            failed |= not passed
            if name == "serving" and not is_present("flashinfer", build):
                outcome += "; FlashInfer is not installed, so it was left out"
            if name == "core" and not is_present("a GPU", build):
                outcome += "; the rows that need a GPU were left out"
        summary.append(f"{name}: {outcome}\n")
        (out / "summary.txt").write_text("".join(summary))
    print(*summary, f"The output is in {out}", sep="")
    sys.exit(failed)


if __name__ == "__main__":
    main()
