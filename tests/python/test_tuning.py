"""Tuning on the emulator, by a clock that the launches advance."""

import numpy as np
import pytest
import torch

import oncejit

SOURCE = """
#pragma oncejit kernel gather
#pragma oncejit specialize block_size: 32 64 2048 tunable
template <int block_size>
__global__ void gather(float* out, const float* in, const int* rows, int count) {
  const int i = blockIdx.x * block_size + threadIdx.x;
  if (i < count) out[i] = in[rows[i]];
}
"""


def launch(kernel, out, values, rows, count):
    block = kernel.integer("block_size")
    kernel.launch(-(-count // block), block, out, values, rows, count)


def test_a_tuned_template_serves_every_shape_with_its_winner(tmp_path):
    engine = oncejit.Engine(cache_dir=tmp_path, emulate=32)
    template = engine.load_source("gather", SOURCE)
    now, steps, kept = [0], [], []

    def set_up(count, scratch):
        kept.append(scratch)
        out = torch.from_dlpack(scratch.buffer(torch.float32, count))
        values = scratch.buffer("f32", count)
        rows = scratch.upload(np.arange(count, dtype=np.int32)[::-1].copy())

        def run(candidate):
            launch(candidate, out, values, rows, count)
            now[0] += 64_000_000 // candidate.integer("block_size")

        return run

    options = {"rounds": 5, "working_set": 0, "clock": lambda: now[0]}
    result = engine.tune(
        template.specialize(), [5, 100], set_up, progress=lambda *told: steps.append(told), **options
    )
    assert (result.settings, result.trials) == ({"block_size": "64"}, ["5", "100"])
    assert (result.winner.speedup, result.winner.times_ns) == (pytest.approx(2), [1_000_000] * 2)
    assert [candidate.status for candidate in result.candidates] == ["timed", "timed", "failed"]
    assert steps[-1] == ("timed 100", 15, 15)
    with pytest.raises(oncejit.InvalidArgumentError, match="only during the set-up"):
        kept[0].buffer("f32", 1)
    with pytest.raises(ZeroDivisionError):
        engine.tune(template.specialize(), [5], lambda *_: lambda _: 1 / 0, **options)
    with pytest.raises(oncejit.InvalidArgumentError, match="return a function"):
        engine.tune(template.specialize(), [5], lambda *_: None, **options)

    later = oncejit.Engine(cache_dir=tmp_path, emulate=32)
    assert [tuning.settings for tuning in later.tunings()] == [result.settings]
    for count in (1, 63, 1000):
        kernel = later.load_source("gather", SOURCE).specialize()
        out, values = torch.zeros(count), torch.rand(count)
        launch(kernel, out, values, torch.arange(count, dtype=torch.int32).flip(0), count)
        assert kernel.settings == result.settings
        assert torch.equal(out, values.flip(0))
    assert later.counters().compiles == 0


@pytest.mark.parametrize(
    ("name", "settings", "only"),
    [
        ("rope", {"head_dim": 128, "interleaved": False}, {"block_size": 128, "heads_per_group": 4}),
        ("gated", {"activation": "silu"}, {"block_size": 512}),
    ],
)
def test_a_built_in_is_tried_through_its_own_operation(cpu, name, settings, only):
    engine = oncejit.default_engine()
    with oncejit.testing.count_compiles() as seen:
        result = oncejit.tune(engine.builtin(name).specialize(T="bf16", **settings), only=only)
    assert [candidate.status for candidate in result.candidates] == ["checked", "checked"]
    assert seen.specializations == 2
    assert engine.counters().launches == 2 * len(result.trials)
    assert [each for each in engine.tunings() if each.name == name] == []


def test_rope_is_tuned_on_the_gpu(cuda, tmp_path):
    engine = oncejit.Engine(cache_dir=tmp_path)
    rope, settings = engine.builtin("rope"), {"T": "bf16", "head_dim": 128, "interleaved": False}
    result = engine.tune(rope.specialize(**settings), rounds=5)
    assert [candidate.status for candidate in result.candidates] == ["timed"] * 9
    assert rope.specialize(**settings).settings == result.settings == engine.tunings()[0].settings
