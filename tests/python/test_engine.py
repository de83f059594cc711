import gc
import logging
import pickle
import time

import pytest
import torch
from sample_kernels import SCALE, launch_scale, scale

import oncejit

EMPTY = "#pragma oncejit kernel nothing\n__global__ void nothing() {}\n"


def test_the_default_engine_is_made_once_from_the_environment(run_python):
    run_python("""
        import os, sys, oncejit
        assert not {"torch", "numpy", "logging"} & set(sys.modules)
        os.environ["ONCEJIT_EMULATE"] = "64"
        assert oncejit.default_engine() is oncejit.default_engine()
        assert [device.warp_size for device in oncejit.default_engine().devices()] == [64]
        assert oncejit.configure(emulate=32) is oncejit.default_engine()
        oncejit.load_source("nothing", "#pragma oncejit kernel k\\n__global__ void k() {}").specialize()
        assert not {"torch", "numpy"} & set(sys.modules)
    """)


def test_paths_are_taken_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert oncejit.Engine(cache_dir="~/café", cache_max_size="1.5G").cache_dir == tmp_path / "café"
    assert oncejit.Engine(cache_dir="", cache_max_size=2**30).cache_dir is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emulate": 16}, "32 or 64"),
        ({"cache_max_size": "big"}, "'big' is not a size"),
        ({"log_level": "loud"}, "log_level is 'loud'"),
    ],
)
def test_a_wrong_option_is_named_and_the_default_engine_stays(cpu, options, message):
    before = oncejit.default_engine()
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        oncejit.configure(**options)
    assert oncejit.default_engine() is before


def test_a_file_is_loaded_with_its_headers_and_options(cpu, tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/base.cuh").write_text("constexpr int base = 40;\n")
    (tmp_path / "answer.cu").write_text(
        '#include "base.cuh"\n#pragma oncejit kernel answer\n__global__ void answer(int* out) { *out = base + REST; }'
    )
    out = torch.zeros(1, dtype=torch.int32)
    template = oncejit.load(
        tmp_path / "answer.cu", include_dirs=[tmp_path / "headers"], compiler_options=["-DREST=2"]
    )
    template.specialize().launch(1, 1, out)
    assert (template.name, out.item()) == ("answer", 42)


def test_each_builtin_loads(cpu):
    engine = oncejit.default_engine()
    assert "rope" in [engine.builtin(name).name for name in engine.builtins()]


@pytest.mark.parametrize(
    ("fail", "kind", "builtin"),
    [
        (lambda engine: engine.builtin("none"), oncejit.InvalidArgumentError, (ValueError, TypeError)),
        (lambda engine: engine.load("missing\udcff.cu"), oncejit.FileError, (OSError,)),
        (lambda engine: engine.load_source("bare", ""), oncejit.TemplateError, (ValueError,)),
        (lambda engine: scale(engine).compile("sm_90"), oncejit.UnavailableError, (RuntimeError,)),
        (lambda engine: engine.freeze() or scale(engine).prepare(), oncejit.FrozenError, (RuntimeError,)),
        (
            lambda engine: engine.load_source("broken", EMPTY + "oops").specialize().prepare(),
            oncejit.CompileError,
            (RuntimeError,),
        ),
    ],
)
def test_an_error_is_of_the_usual_kind_and_pickles(fail, kind, builtin):
    with pytest.raises(kind) as raised:
        fail(oncejit.Engine(cache_dir="", emulate=32, nvrtc="/no/such/libnvrtc.so"))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (kind, str(raised.value))
    assert all(isinstance(copy, base) for base in (oncejit.Error, *builtin))


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_compile_shows_in_events_counters_logs_and_the_profiler(caplog):
    events = []
    engine = oncejit.Engine(cache_dir="", emulate=32, on_event=events.append)
    before = engine.counters()
    with caplog.at_level(logging.INFO, "oncejit"), torch.profiler.profile() as profile:
        for _ in range(3):
            launch_scale(scale(engine), torch.zeros(4), torch.ones(4))

    assert [event.kind for event in events] == ["compile_started", "compiled"]
    done = events[1]
    assert (done.name, done.settings["T"], done.target, done.reason) == ("scale", "f32", "emu32", "first_use")
    counts = engine.counters() - before
    assert (counts.compiles, counts.as_dict()["launches"], counts.compiles_by_reason) == (
        1,
        3,
        {"first_use": 1},
    )
    assert engine.counters_by_template() == {"scale": counts}
    assert 'oncejit_launches_total{template="scale"} 3' in engine.prometheus_text()
    assert [line for line in caplog.record_tuples if line[0] == "oncejit"] == [
        ("oncejit", logging.INFO, done.message)
    ]
    (span,) = [event for event in profile.events() if event.name.startswith("oncejit: compiling scale<T=f32")]
    assert span.cpu_time_total * 1000 > done.duration_ns / 2


@pytest.mark.parametrize(
    ("setup", "level", "start"),
    [
        ("", "debug", "[oncejit] [debug] read"),
        ("logging.basicConfig()", "debug", "DEBUG:oncejit:read"),
        ("", "", ""),
    ],
)
def test_the_log_variable_shows_lines_whatever_logging_is_set_to(cpu, run_python, setup, level, start):
    scale().prepare()
    errors = run_python(
        f"import logging, sample_kernels\n{setup}\nsample_kernels.scale().prepare()", ONCEJIT_LOG=level
    ).stderr
    assert errors.startswith(start)
    assert errors.count("\n") == (1 if start else 0)


def test_a_kernel_keeps_its_engines_events_alive(cache_dir):
    events = []
    kernel = scale(oncejit.Engine(cache_dir=cache_dir, emulate=32, on_event=events.append))
    gc.collect()
    kernel.prepare()
    assert events


def test_a_failing_callback_is_reported_and_the_launch_works(cache_dir, monkeypatch):
    reported = []
    monkeypatch.setattr("sys.unraisablehook", lambda failure: reported.append(failure.exc_type))
    out = torch.zeros(4)
    launch_scale(
        scale(oncejit.Engine(cache_dir=cache_dir, emulate=32, on_event=lambda _: 1 / 0)), out, torch.ones(4)
    )
    assert (out.tolist(), set(reported)) == ([2] * 4, {ZeroDivisionError})


def test_try_prepare_gets_the_binary_in_the_background(device):
    kernel = scale()
    assert not kernel.try_prepare()
    while not kernel.try_prepare():
        time.sleep(0.01)
    assert oncejit.counters().compiles + oncejit.counters().disk_hits == 1


def test_a_recorded_run_is_warmed_and_frozen(tmp_path):
    manifest = tmp_path / "kernels.json"
    first = oncejit.Engine(cache_dir="", emulate=32)
    scale(first).compile("sm_90")
    first.manifest().add_to(manifest)

    with pytest.raises(oncejit.FrozenError, match="scale<T=f32"):
        oncejit.Engine(cache_dir=tmp_path / "cache", emulate=0).freeze(manifest, targets="sm_90")
    oncejit.configure(cache_dir=tmp_path / "cache", emulate=0)
    told = []
    report = oncejit.warm(
        manifest, progress=lambda item, done, total: told.append((item.target, done, total))
    )
    assert (report.compiled, report.failures, told) == (1, 0, [("sm_90", 1, 1)])
    assert repr(report) == "<WarmReport items=1 compiled=1 failures=0 not_stored=0>"

    oncejit.configure(cache_dir=tmp_path / "cache", emulate=0)
    oncejit.freeze(manifest, targets=["sm_90"])
    binary = scale().compile("sm_90")
    assert (binary.outcome, binary.code[:4], ".target sm_90" in binary.listing) == (
        "memory",
        b"\x7fELF",
        True,
    )
    with pytest.raises(oncejit.FrozenError, match="T=bf16"):
        scale(dtype="bf16").compile("sm_90")


def test_warming_a_template_reports_each_failure(cpu):
    report = oncejit.warm(oncejit.load_source("scale", SCALE), targets=["sm_90", "sm_11"])
    assert sorted(item.settings["T"] for item in report.items if item.failure is None) == [
        "bf16",
        "f16",
        "f32",
    ]
    assert [type(item.failure) for item in report.items if item.outcome == "failed"] == [
        oncejit.InvalidArgumentError
    ] * 3


def test_warm_raises_what_its_progress_callback_raises(cpu):
    with pytest.raises(ZeroDivisionError):
        oncejit.warm(scale(), progress=lambda *_: 1 / 0)
