import pytest
import torch
from accuracy import DTYPES, LAYOUTS, laid_out, seeded
from hypothesis import given
from hypothesis import strategies as st
from paged_batches import Batch

import oncejit
import oncejit.torch
from oncejit.testing import count_compiles

UNTOUCHED = 3.0


def inputs(device, tokens=3, heads=4, kv_heads=2, head_dim=64, width=64, page_size=4, dtype=torch.bfloat16):
    """q, k and v are views of one projection's output."""
    torch.manual_seed(0)
    packed = torch.randn(tokens, heads + 2 * kv_heads, head_dim, device=device, dtype=dtype)
    q, k, v = packed.split([heads, kv_heads, kv_heads], 1)
    cos, sin = torch.randn(2, 9, width, device=device)
    caches = packed.new_full((tokens + 1, 2, page_size, kv_heads, head_dim), UNTOUCHED)
    return {
        "q": q,
        "k": k,
        "v": v,
        "cos": cos,
        "sin": sin,
        "k_cache": caches[:, 0],
        "v_cache": caches[:, 1],
        "positions": torch.randint(9, (tokens,), device=device),
        "slots": torch.randperm((tokens + 1) * page_size, device=device)[:tokens],
    }


def plain(given, name, dtype):
    """q or k by PyTorch's own operations."""
    x, weight = given[name].to(dtype), given.get(f"{name}_weight")
    wide = torch.promote_types(dtype, torch.float32)
    if weight is not None:
        x = torch.rms_norm(x.to(wide), x.shape[-1:], eps=given.get("eps", 1e-6))
        rounding = given.get("rounding", "llama")
        x = ((x.to(dtype) if rounding == "llama" else x) * (weight.to(wide) + (rounding == "gemma"))).to(
            dtype
        )
    cos, sin = (given[table][given["positions"], None].to(wide) for table in ("cos", "sin"))
    width = given.get("rotary_dim") or cos.shape[-1]
    pair_axis, shape = (-1, (-1, 2)) if given.get("interleaved") else (-2, (2, -1))
    if width != cos.shape[-1]:
        cos, sin = (torch.stack([table, table], pair_axis).flatten(-2) for table in (cos, sin))
    first, second = x[..., :width].unflatten(-1, shape).unbind(pair_axis)
    turned = torch.stack([-second, first], pair_axis).flatten(-2)
    return torch.cat([(x[..., :width] * cos + turned * sin).to(dtype), x[..., width:]], -1)


@seeded(60)
@given(data=st.data())
def test_any_step_is_as_accurate_as_pytorchs_operations(device, data):
    draw = data.draw
    head_dim = draw(st.sampled_from([64, 128, 256, 80, 96, 6, 34]))
    rotary_dim = draw(st.sampled_from([head_dim, head_dim, head_dim // 4 * 2, 2]))
    kv_heads = draw(st.integers(1, 3))
    given = inputs(
        device,
        tokens=draw(st.integers(1, 9)),
        heads=kv_heads * draw(st.integers(1, 3)),
        kv_heads=kv_heads,
        head_dim=head_dim,
        width=rotary_dim // draw(st.integers(1, 2)),
        page_size=draw(st.sampled_from([1, 5, 16])),
        dtype=draw(st.sampled_from([torch.bfloat16, torch.float16])),
    )
    table_dtype, index_dtype = draw(DTYPES), draw(st.sampled_from([torch.int32, torch.int64]))
    given |= {name: given[name].to(table_dtype) for name in ("cos", "sin")}
    given |= {name: given[name].to(index_dtype) for name in ("positions", "slots")}
    for name in draw(st.sampled_from([[], ["q_weight", "k_weight"], ["k_weight"]])):
        given[name] = torch.randn(head_dim, device=device).to(draw(DTYPES))
    if odd := draw(st.sampled_from([None, None, "q", "v", "sin", "k_cache"])):
        given[odd] = laid_out(given[odd], draw(LAYOUTS))
    given["slots"][: draw(st.integers(0, 1))] = -1
    given |= {
        "rotary_dim": rotary_dim,
        "interleaved": draw(st.sampled_from([False, False, True])),
        "rounding": draw(st.sampled_from(["llama", "fp32", "gemma"])),
        "eps": draw(st.sampled_from([1e-6, 0.5])),
    }

    q = oncejit.torch.decode_step(**given)
    kept = given["slots"] >= 0
    keys, values = (given[name].flatten(0, 1).clone() for name in ("k_cache", "v_cache"))
    slots = given["slots"][kept]
    for ours, name, rows in ((q, "q", slice(None)), (keys[slots], "k", kept)):
        true, theirs = plain(given, name, torch.float64)[rows], plain(given, name, q.dtype)[rows]
        assert (ours - true).norm() <= 2 * (theirs - true).norm()
    assert torch.equal(values[slots], given["v"][kept])
    keys[slots] = values[slots] = UNTOUCHED
    assert keys.eq(UNTOUCHED).all()
    assert values.eq(UNTOUCHED).all()


@pytest.mark.parametrize("rounding", ["llama", "fp32", "gemma"])
def test_it_rounds_where_the_separate_operations_do(device, rounding):
    given = inputs(device, tokens=20)
    weight = torch.randn(64, device=device).bfloat16()
    q = oncejit.torch.rms_norm(given["q"], weight, 1e-6, rounding=rounding).transpose(0, 1)[None]
    expected, _ = oncejit.torch.rope(q, q, given["cos"], given["sin"], positions=given["positions"])
    fused = oncejit.torch.decode_step(**given, q_weight=weight, rounding=rounding)
    # The squares are summed in another order, which now and then tips a rounding.
    assert fused.ne(expected[0].transpose(0, 1)).float().mean() < 0.002


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2])
def test_every_value_reaches_an_8_bit_cache_as_pytorch_rounds_it_and_saturates(device, dtype):
    given = inputs(device, tokens=512, heads=2, page_size=1)
    given["v"] = torch.arange(-(2**15), 2**15, device=device).short().view(torch.bfloat16).view(512, 2, 64)
    given |= {name: given[name].to(dtype) for name in ("k_cache", "v_cache")}
    scales = torch.tensor([0.75, 1.0], device=device)
    oncejit.torch.decode_step(**given, k_scale=scales[0], v_scale=scales)
    largest = torch.finfo(dtype).max
    for name, real, scale in (
        ("v", given["v"], scales[:, None]),
        ("k", plain(given, "k", torch.bfloat16), 0.75),
    ):
        expected = (
            (real.float().cpu() / torch.as_tensor(scale).cpu()).clamp(-largest, largest).to(dtype).float()
        )
        stored = given[f"{name}_cache"].cpu().float()[given["slots"].cpu(), 0]
        wrong = ~torch.isclose(stored, expected, rtol=0, atol=0, equal_nan=True)
        assert wrong.sum() <= (0 if name == "v" else 2)  # a fused multiply-add may tip k's rounding


def test_padding_may_have_any_position(device):
    given = inputs(device)
    expected = oncejit.torch.decode_step(**given)
    given["slots"][:2] = -1
    given["positions"][:2] = torch.tensor([-1, 2**31])
    q = oncejit.torch.decode_step(**given)
    assert torch.equal(q[2], expected[2])
    assert q.isfinite().all()


def test_slots_past_four_gibibytes_are_reached(device):
    given = inputs(device, tokens=1, page_size=1)
    given["slots"][0] = 1
    oncejit.torch.decode_step(**given)
    room = given["q"].new_empty(2**31 + 2**10)  # memory that is never touched costs nothing
    k_cache, v_cache = room.as_strided((2, 2, 1, 2, 64), (256, 2**31, 128, 64, 1)).zero_()
    oncejit.torch.decode_step(**given | {"k_cache": k_cache, "v_cache": v_cache})
    assert torch.equal(k_cache[1], given["k_cache"][1])
    assert torch.equal(v_cache[1], given["v_cache"][1])


def test_a_call_of_more_threads_than_one_launch_holds_reaches_its_last_token(cuda):
    given = inputs(cuda, tokens=2, heads=1, kv_heads=1, head_dim=2, width=2)
    given["slots"][0] = -1
    expected = oncejit.torch.decode_step(**given)
    tokens = 2**31 // 3 + 2
    for name in ("q", "k", "v", "positions", "slots"):
        given[name] = torch.cat([given[name][:1].expand(tokens - 1, *given[name].shape[1:]), given[name][1:]])
    assert torch.equal(oncejit.torch.decode_step(**given)[-2:], expected)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("positions", 9, "a position lies outside"),
        ("positions", -1, "a position lies outside"),
        ("slots", 16, "a slot lies outside"),
        ("slots", 2**31, "a slot lies outside"),
        ("slots", 2**32, "a slot lies outside"),
    ],
)
def test_a_bad_index_stops_the_kernel(cpu, name, value, cause):
    given = inputs(cpu)
    given[name][1] = value
    with pytest.raises(oncejit.DeviceError, match=cause):
        oncejit.torch.decode_step(**given)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda given: {"k": given["k"][:, :1]}, "k is bf16"),
        (lambda given: {"v_cache": given["k_cache"]}, "k_cache shares memory with v_cache"),
        (lambda given: {"slots": given["slots"][:2]}, r"slots is i64\[2\]"),
        (lambda given: {"cos": given["cos"][None]}, r"must be \[rows, width\]"),
        (lambda _: {"rotary_dim": 32}, "tables of width 64 serve 64 or 128"),
        (lambda _: {"q_weight": torch.ones(32)}, r"must be \[64\]"),
        (lambda _: {"eps": -1.0}, "eps is -1"),
        (lambda _: {"q_weight": torch.ones(64, requires_grad=True)}, "no_grad"),
    ],
)
def test_bad_arguments_are_named(cpu, change, cause):
    given = inputs(cpu)
    with pytest.raises(oncejit.InvalidArgumentError, match=f"decode_step: .*{cause}"):
        oncejit.torch.decode_step(**given | change(given))


def layer(given, block_table, seq_lens):
    q = oncejit.torch.decode_step(**given)
    return oncejit.torch.paged_attention(
        q, given["k_cache"], given["v_cache"], block_table, seq_lens, window=40
    )


def next_step(device, lengths):
    batch = Batch(lengths, group=2, device=device)
    last = batch.seq_lens - 1
    slots = batch.block_table[torch.arange(len(lengths)), last // 16] * 16 + last % 16
    cache = {"k_cache": batch.k_cache.clone(), "v_cache": batch.v_cache.clone(), "slots": slots}
    return inputs(device, len(lengths)) | cache, batch.block_table, batch.seq_lens


def test_a_compiled_layer_is_one_graph_and_writes_the_cache(device):
    torch.compiler.reset()
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    with count_compiles() as seen, torch._dynamo.config.patch(error_on_recompile=True):
        for lengths in ([300, 17, 5, 80, 1], [33, 2, 700], [90] * 7):
            ours, eager = next_step(device, lengths), next_step(device, lengths)
            torch.testing.assert_close(
                (compiled(*ours), ours), (layer(*eager), eager), rtol=0, atol=0, equal_nan=True
            )
    assert seen.specializations == 2


@pytest.mark.parametrize("heads_first", [False, True])
def test_inductor_writes_to_the_right_part_of_a_pool(device, heads_first):
    def step(given, pool, number):
        k_cache, v_cache = (
            pool[number].transpose(2, 3).unbind(1) if heads_first else pool[:, number].unbind(1)
        )
        return oncejit.torch.decode_step(**given, k_cache=k_cache, v_cache=v_cache)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    given = {name: each for name, each in inputs(device).items() if "cache" not in name}
    for pages, number in ((11, 2), (11, 1), (13, 2)):
        ours, eager = (
            given["q"].new_zeros((3, pages, 2, 2, 4, 64) if heads_first else (pages, 3, 2, 4, 2, 64))
            for _ in range(2)
        )
        assert torch.equal(compiled(given, ours, number), step(given, eager, number))
        assert torch.equal(ours, eager)


def test_views_that_inductor_would_confuse_are_refused(device):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda given: oncejit.torch.decode_step(**given), fullgraph=True, backend="aot_eager"
    )
    given = inputs(device)
    with pytest.raises(RuntimeError, match="several views of one tensor"):
        compiled(given)
    given["k_cache"] = given["k_cache"].clone()
    assert torch.equal(compiled(given), oncejit.torch.decode_step(**given))


def test_both_operations_pass_opcheck(device):
    given, block_table, seq_lens = next_step(device, [20, 300])
    cache = given["k_cache"].nan_to_num(), given["v_cache"].nan_to_num(), None, None
    heads = [given[name] for name in ("q", "k", "v", "cos", "sin", "positions")]
    step = *heads, *cache, given["slots"], None, None, 1e-6, "llama", False, None
    torch.library.opcheck(torch.ops.oncejit.decode_step.default, step)
    attention = given["q"], *cache, block_table, seq_lens, None, None, None, 9, None, True
    torch.library.opcheck(torch.ops.oncejit.paged_attention.default, attention)
