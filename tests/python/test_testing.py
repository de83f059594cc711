import pytest
from sample_kernels import SCALE, scale

import oncejit
from oncejit.testing import count_compiles, sweep


def with_the_length_in_an_option(length):
    oncejit.load_source("scale", SCALE, compiler_options=[f"-DLENGTH={length}"]).specialize(T="f32")


def test_a_warm_cache_hides_compiles_but_not_specializations(tmp_path):
    counts = []
    for _ in range(2):
        with count_compiles() as seen:
            scale(oncejit.Engine(cache_dir=tmp_path)).compile("sm_90")
        counts.append((seen.compiles, seen.specializations))
    assert counts == [(1, 1), (0, 1)]


def test_counting_stops_with_the_block(cpu):
    with count_compiles() as seen:
        scale()
    scale(dtype="bf16")
    assert seen.specializations == 1
    assert seen.at_most(1)
    assert "scale<T=f32" in seen.report


def test_too_many_specializations_fail_with_their_reasons(cpu):
    with (
        pytest.raises(AssertionError, match=r"(?s)needs 2.*may need 1.*LENGTH=17"),
        count_compiles(at_most=1),
    ):
        with_the_length_in_an_option(16)
        with_the_length_in_an_option(17)


def test_a_sweep_names_the_shape_that_would_compile(cpu):
    assert sweep([(1, 16), (2, 17)], lambda _: scale())
    with pytest.raises(AssertionError, match=r"shape 17: .*-DLENGTH=16"):
        sweep(range(16, 18), with_the_length_in_an_option)
    with pytest.raises(AssertionError, match="proves nothing"):
        sweep([1, 2], lambda _: None)
    with pytest.raises(ZeroDivisionError):
        sweep([1, 0], lambda length: 1 / length)


def test_the_fixture_counts_the_whole_test(cpu, compile_count):
    scale()
    scale(dtype="f16")
    assert compile_count.specializations == 2
