import pytest
import torch
from accuracy import laid_out, seeded
from hypothesis import given
from hypothesis import strategies as st
from paged_batches import Batch

import oncejit
import oncejit.torch
from oncejit.testing import count_compiles

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2]
EDGES = [0, 1, 15, 16, 17, 31, 32, 33, 255, 256, 257, 511, 513, 1025]


@seeded(40)
@given(data=st.data())
def test_any_batch_is_as_accurate_as_plain_attention(device, data):
    draw = data.draw
    lengths = draw(st.lists(st.sampled_from(EDGES) | st.integers(0, 700), min_size=1, max_size=4))
    queries = draw(st.none() | st.tuples(*[st.integers(0, 9)] * len(lengths)).map(list))
    kv_heads, group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 4, 5, 7, 8, 16, 20]))
    options = draw(
        st.fixed_dictionaries(
            {},
            optional={
                "scale": st.sampled_from([0.3, -0.1]),
                "window": st.sampled_from([1, 2, 16, 17, 300, 2**40]),
                "softcap": st.sampled_from([1.5, 50.0]),
                "sinks": st.sampled_from([torch.float32, torch.bfloat16]).map(
                    lambda dtype: torch.linspace(-2, 7, kv_heads * group, device=device).to(dtype)
                ),
            },
        )
    )
    batch = Batch(
        lengths,
        queries,
        kv_heads,
        group,
        head_dim=draw(st.sampled_from([64, 64, 40, 7])),
        page_size=draw(st.sampled_from([1, 3, 16, 48, 256])),
        index_dtype=draw(st.sampled_from([torch.int32, torch.int64])),
        options=options,
        device=device,
    )
    batch.check()


@pytest.mark.parametrize(
    ("dtype", "cache_dtype", "head_dims"),
    [
        (torch.bfloat16, None, [80, 96, 128]),
        (torch.float16, None, [130, 192, 256]),
        (torch.float16, FLOAT8[0], [64, 24]),
        (torch.bfloat16, FLOAT8[0], [128]),
        (torch.bfloat16, FLOAT8[1], [128, 72]),
        (torch.bfloat16, FLOAT8[2], [256]),
    ],
)
def test_each_width_of_head_and_kind_of_cache_is_right(device, dtype, cache_dtype, head_dims):
    scales = {
        "k_scale": torch.tensor([0.5, 1.25], device=device),
        "v_scale": torch.tensor([3.0, 0.75], device=device),
    }
    for head_dim in head_dims:
        shape = {"head_dim": head_dim, "dtype": dtype, "cache_dtype": cache_dtype, "device": device}
        Batch([70, 530], [5, 1], options=scales if cache_dtype else {}, **shape).check()


@pytest.mark.parametrize(
    ("dtype", "cache_dtype", "head_dim"),
    [(torch.float16, FLOAT8[0], 64), (torch.bfloat16, FLOAT8[1], 128), (torch.bfloat16, FLOAT8[2], 256)],
)
def test_every_8_bit_code_is_read_as_pytorch_reads_it(device, dtype, cache_dtype, head_dim):
    """With one token, the output is that token's value."""
    heads = 256 // head_dim
    codes = torch.arange(256, dtype=torch.uint8).view(cache_dtype).view(1, 1, heads, head_dim)
    values, first = codes.to(device), torch.zeros(1, 1, dtype=torch.int32, device=device)
    q = torch.ones(1, heads, head_dim, dtype=dtype, device=device)
    keys = torch.zeros_like(values.view(torch.uint8)).view(cache_dtype)
    out = oncejit.torch.paged_attention(q, keys, values, first, first[0] + 1).cpu().float()
    expected = codes[0].float()
    assert torch.equal(out.isfinite(), expected.isfinite())
    assert torch.equal(out[out.isfinite()], expected[expected.isfinite()])


@pytest.mark.parametrize("layout", ["heads first", "columns first", "sliced", "misaligned", "every other"])
def test_a_layout_changes_no_bit(device, layout):
    batch = Batch([40, 300], [2, 1], device=device)
    expected = batch.run()
    for name in ("k_cache", "v_cache"):
        cache = getattr(batch, name)
        if layout.endswith("first"):
            other = 2 if layout == "heads first" else 3
            setattr(batch, name, cache.transpose(1, other).contiguous().transpose(1, other))
        else:
            setattr(batch, name, laid_out(cache, layout))
    batch.q = laid_out(batch.q, "transposed" if layout.endswith("first") else layout)
    batch.block_table = batch.block_table.T.contiguous().T
    batch.seq_lens = batch.seq_lens.repeat_interleave(2)[::2]
    torch.testing.assert_close(batch.run(), expected, rtol=0, atol=0)


def test_a_sequence_gives_the_same_bits_alone_and_among_others(device):
    batch = Batch([900, 3, 0, 2100, 257], [1, 2, 1, 1, 8], kv_heads=1, device=device)
    together, _ = batch.run()
    for number, (start, end) in enumerate(zip(batch.starts, batch.starts[1:], strict=False)):
        alone = oncejit.torch.paged_attention(
            batch.q[start:end],
            batch.k_cache,
            batch.v_cache,
            batch.block_table[number : number + 1, : batch.lengths[number] // 16 + 1],
            batch.seq_lens[number : number + 1],
            query_offsets=batch.seq_lens.new_tensor([0, end - start]) if end - start > 1 else None,
        )
        assert torch.equal(alone, together[start:end])


@pytest.mark.parametrize("window", [None, 700])
def test_a_small_batch_is_shared_out_more_finely_and_gives_the_same_bits(device, window):
    """Padding makes the batch a large one, whose items are whole splits and whose merge has fewer threads."""
    lengths = [129, 300, 513, 2100, 4096, 9000]
    batch = Batch(lengths, kv_heads=1, group=16, dtype=torch.float16, device=device)
    q, k_cache, v_cache, table, seq_lens = batch.tensors()
    q, table, seq_lens = (
        torch.cat([each, each.new_zeros(520, *each.shape[1:])]) for each in (q, table, seq_lens)
    )
    padded = oncejit.torch.paged_attention(
        q, k_cache, v_cache, table, seq_lens, window=window, return_lse=True
    )
    torch.testing.assert_close(
        batch.run(window=window), [each[: len(lengths)] for each in padded], rtol=0, atol=0
    )


def test_a_whole_prompt_and_a_sequence_of_the_most_splits_are_right(device):
    sinks = {"sinks": torch.tensor([9.0, 0, -torch.inf], device=device)}
    Batch([150, 32500, 600], [150, 1, 33], kv_heads=1, group=3, options=sinks, device=device).check()


def test_more_sequences_than_threads_each_get_their_turn(device):
    Batch([number * 7 % 5 for number in range(300)], kv_heads=1, group=1, device=device).check()


def test_more_than_65535_sequences_are_reached(device):
    batch = Batch([5, 300], kv_heads=1, group=1, device=device)
    q, k_cache, v_cache, table, lengths = batch.tensors()
    which = (torch.arange(70000, device=device) == 69999).long()
    offsets = torch.cat([which.new_zeros(1), 1 + which])  # only the first and the last have a query
    out = oncejit.torch.paged_attention(
        q, k_cache, v_cache, table[which], lengths[which], query_offsets=offsets
    )
    assert torch.equal(out, batch.run()[0])


def test_weights_too_small_for_f16_still_count(device):
    batch = Batch([64], kv_heads=1, group=1, page_size=64, dtype=torch.float16, device=device)
    page = batch.block_table[0, 0]
    batch.q.fill_(1)
    batch.k_cache[page], batch.v_cache[page] = 0, 60000
    batch.k_cache[page, 0], batch.v_cache[page, 0] = 2.25, 0  # a logit of 18
    expected = 63 * 60000 * torch.tensor(-18.0).exp().item()
    assert batch.run()[0].flatten().tolist() == pytest.approx([expected] * 64, rel=2e-3)


def test_sequences_may_share_pages(device):
    batch = Batch([300], device=device)
    expected, _ = batch.run()
    q, k_cache, v_cache, table, lengths = batch.tensors()
    out = oncejit.torch.paged_attention(
        q.expand(3, -1, -1), k_cache, v_cache, table.expand(3, -1), lengths.expand(3)
    )
    assert torch.equal(out, expected.expand(3, -1, -1))


def test_length_zero_and_padding_give_zeros(device):
    batch = Batch([0, 20], [1, 1], device=device)
    batch.q = torch.cat([batch.q, torch.full_like(batch.q, torch.nan)])
    out, lse = batch.run()
    assert out[1].ne(0).any()
    assert out[[0, 2, 3]].eq(0).all()
    assert lse[[0, 2, 3]].eq(-torch.inf).all()


def test_an_empty_batch_gives_an_empty_result(device):
    assert Batch([], device=device).run()[0].shape == (0, 8, 64)


def test_logits_far_beyond_the_range_of_exp_are_right(device):
    Batch([600], options={"scale": 40.0}, device=device).check()


def test_no_shape_compiles_again(device):
    with count_compiles() as seen:
        for step in range(1, 7):
            shape = {"kv_heads": step, "group": 7 - step, "head_dim": 8 * step, "page_size": step}
            Batch([step * 50] * (step % 3 + 1), device=device, **shape).run(window=step)
    assert seen.specializations == 1


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("seq_lens", 0, 65, "past the block table's width"),
        ("seq_lens", 1, -1, "a length is negative"),
        ("seq_lens", 0, 2**32 + 1, "past the block table's width"),
        ("block_table", (0, 2), 5, "a page lies outside the cache"),
        ("block_table", (1, 0), -(2**32), "a page lies outside the cache"),
        ("query_offsets", 0, 1, "must start at 0"),
        ("query_offsets", 2, 4, "stay within q"),
        ("query_offsets", 2, 1, "must not fall"),
    ],
)
def test_a_bad_index_stops_the_kernel(cpu, name, place, value, cause):
    batch = Batch([40, 3], [2, 1], index_dtype=torch.int64)
    getattr(batch, name)[place] = value
    with pytest.raises(oncejit.DeviceError, match=cause):
        batch.run()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("q", lambda q: q.float(), "must be f16 or bf16"),
        ("q", lambda q: q[:, :7], "no multiple of the cache's 2"),
        ("q", lambda q: q[:1], "give query_offsets"),
        ("q", lambda q: q.repeat(1, 1, 5), "head_dim is 320"),
        ("k_cache", lambda k: k.half(), "of bf16 or an 8-bit float"),
        ("k_cache", lambda k: k.byte(), "view its bytes as one"),
        ("options", lambda _: {"v_scale": 1.0}, "v_scale is a number"),
        ("v_cache", lambda v: v[:1], "must be like k_cache"),
        ("block_table", lambda table: table.float(), "block_table is f32"),
        ("seq_lens", lambda lengths: lengths[:1], r"seq_lens is i32\[1\]"),
        ("options", lambda _: {"window": 0}, "window is 0"),
        ("options", lambda _: {"softcap": 0.0}, "softcap is 0"),
        ("options", lambda _: {"scale": torch.nan}, "scale is nan"),
        ("options", lambda _: {"sinks": torch.zeros(2)}, r"must be \[8\]"),
        ("options", lambda _: {"k_scale": torch.zeros(3)}, r"one value or \[2\]"),
    ],
)
def test_bad_arguments_are_named(cpu, name, change, cause):
    batch = Batch([4, 4])
    setattr(batch, name, change(getattr(batch, name)))
    with pytest.raises(oncejit.InvalidArgumentError, match=cause):
        batch.run()


def test_a_derivative_is_a_clear_error(device):
    batch = Batch([4], device=device)
    batch.q.requires_grad_()
    with pytest.raises(NotImplementedError, match="training needs PyTorch's own"):
        batch.run()[0].sum().backward()


def test_pages_past_four_gibibytes_are_reached(device):
    batch = Batch([40], device=device)
    expected = batch.run()
    # Memory that is never touched costs nothing.
    room = torch.empty(2**31 + 2**16, dtype=batch.dtype, device=device)
    far = room.as_strided((2, *batch.k_cache.shape), (2**14, 2**31 // 3 // 8 * 8 + 8, 128, 64, 1))
    batch.k_cache, batch.v_cache = far.copy_(torch.stack([batch.k_cache, batch.v_cache]))
    batch.check()
    torch.testing.assert_close(batch.run(), expected, rtol=0, atol=0)


def test_one_captured_graph_follows_the_lengths(cuda):
    batch = Batch([3000, 500, 40], device=cuda)
    batch.run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = batch.run()
    for lengths in ([1, 500, 0], [3000, 17, 40], [1025, 257, 1]):
        batch.seq_lens.copy_(torch.tensor(lengths))
        graph.replay()
        torch.testing.assert_close(captured, batch.run(), rtol=0, atol=0)


LATE_COPY = """
#include <oncejit/device.cuh>
#pragma oncejit kernel late_copy
__global__ void late_copy(int* to, const int* from) {
  oncejit::release_next_kernel();
  for (const long long start = clock64(); clock64() - start < 200000000;) {}
  to[threadIdx.x] = from[threadIdx.x];
}
"""


@pytest.mark.parametrize(
    ("name", "stale"),
    [
        ("seq_lens", [3000, 500, 39]),
        ("seq_lens", [0, 0, 0]),
        ("seq_lens", [-1, 2**30, 40]),
        ("query_offsets", [0, 1, 2, 6]),
        ("query_offsets", [7, 3, -1, 2**30]),
        ("block_table", [0, 0]),
        ("block_table", [-1, 2**30]),
    ],
)
def test_it_sees_what_the_previous_kernel_writes_while_they_overlap(cuda, name, stale):
    if torch.version.hip or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs a GPU that overlaps kernels")
    batch = Batch([3000, 500, 40], [2, 1, 3], kv_heads=8, device=cuda)
    expected = batch.run()
    written = getattr(batch, name).view(-1)[: len(stale)]
    final = written.clone()
    late_copy = oncejit.load_source("late_copy", LATE_COPY).specialize()
    late_copy.prepare()
    written.copy_(torch.tensor(stale))
    late_copy.launch(1, len(stale), written, final)
    torch.testing.assert_close(batch.run(), expected, rtol=0, atol=0)
