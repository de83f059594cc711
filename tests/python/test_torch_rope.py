import pytest
import torch
from accuracy import DTYPES, laid_out, seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import oncejit
from oncejit.hf import apply_rotary_pos_emb
from oncejit.testing import count_compiles
from oncejit.torch import rope


def reference(q, k, cos, sin, interleaved=False):
    """The definition, in the tensors' own precision."""
    width = cos.shape[-1]

    def rotate(x):
        x, rest = x[..., :width], x[..., width:]
        if interleaved:
            turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
        else:
            turned = torch.cat((-x[..., width // 2 :], x[..., : width // 2]), -1)
        return torch.cat((x * cos.unsqueeze(-3) + turned * sin.unsqueeze(-3), rest), -1)

    return rotate(q), rotate(k)


def inputs(device, batch=2, seq=5, head_dim=64, width=None, dtype=torch.float32, grad=True):
    def random(*shape):
        return torch.randn(*shape, device=device, dtype=dtype)

    q, k = (random(batch, seq, heads, head_dim).transpose(1, 2).requires_grad_(grad) for heads in (3, 2))
    return q, k, random(batch, seq, width or head_dim), random(batch, seq, width or head_dim)


def outputs_and_gradients(function, q, k, *rest, **options):
    outputs = function(q, k, *rest, **options)
    weights = [torch.arange(out.numel(), device=out.device).view(out.shape) % 7 - 3 for out in outputs]
    return *outputs, *torch.autograd.grad(outputs, (q, k), [w.to(q.dtype) for w in weights])


@seeded(40)
@given(
    dtype=DTYPES,
    batch=st.integers(1, 3),
    seq=st.integers(1, 9),
    head_dim=st.sampled_from([6, 80, 96]),
    width=st.sampled_from([None, 4]),
    interleaved=st.booleans(),
)
def test_the_error_is_at_most_twice_pytorchs(device, dtype, batch, seq, head_dim, width, interleaved):
    torch.manual_seed(0)
    given = inputs(device, batch, seq, head_dim, width, dtype)
    exact = outputs_and_gradients(reference, *(each.double() for each in given), interleaved)
    theirs = outputs_and_gradients(reference, *given, interleaved)
    ours = outputs_and_gradients(rope, *given, interleaved=interleaved)
    for our, their, true in zip(ours, theirs, exact, strict=True):
        assert our.dtype == dtype
        assert (our - true).norm() <= 2 * (their - true).norm()


def test_inputs_and_incoming_gradients_are_left_alone(device):
    given = inputs(device)
    gradients = [torch.randn_like(each) for each in given[:2]]
    before = [each.clone() for each in (*given, *gradients)]
    outputs = rope(*given)
    first = torch.autograd.grad(outputs, given[:2], gradients, retain_graph=True)
    second = torch.autograd.grad(outputs, given[:2], gradients)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close([*given, *gradients], before, rtol=0, atol=0)


def test_the_gradient_of_a_sum_of_one_output_is_right(device):
    q, k, cos, sin = inputs(device)
    ours, theirs = (torch.autograd.grad(f(q, k.detach(), cos, sin)[0].sum(), q) for f in (rope, reference))
    torch.testing.assert_close(ours, theirs)


def test_positions_pick_rows_of_half_width_tables(device):
    q, k, _, _ = inputs(device)
    cos, sin = torch.randn(2, 50, 32, device=device)
    positions = torch.randint(50, (2, 5), device=device)
    torch.testing.assert_close(
        outputs_and_gradients(rope, q, k, cos, sin, positions=positions, rotary_dim=64),
        outputs_and_gradients(
            reference, q, k, cos[positions].repeat(1, 1, 2), sin[positions].repeat(1, 1, 2)
        ),
    )


def test_in_place_rotates_views_of_one_buffer_and_keeps_the_gradient(device):
    _, _, cos, sin = inputs(device)
    source = torch.randn(2, 5, 7, 64, device=device, requires_grad=True)

    def gradient(function, **options):
        packed = (source + 0).transpose(1, 2)
        q, k = function(packed[:, :3], packed[:, 3:5], cos, sin, **options)
        assert (q.data_ptr() == packed.data_ptr()) == bool(options)
        return q, k, *torch.autograd.grad((q * 2).sum() + k.square().sum() + packed[:, 5:].sum(), source)

    torch.testing.assert_close(gradient(rope, inplace=True), gradient(reference))


def test_overwriting_what_autograd_saved_is_an_error(device):
    q, k, cos, sin = inputs(device)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        rope(q.exp(), k + 0, cos, sin, inplace=True)[0].sum().backward()
    out, _ = rope(q, k, cos, sin)
    cos.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_refused_call_in_place_leaves_q_and_k_as_they_were(device):
    q, k, cos, sin = inputs(device, grad=False)
    before = q.clone(), k.clone()
    with pytest.raises(oncejit.InvalidArgumentError, match="detach them"):
        rope(q, k, cos, sin.clone().requires_grad_(), inplace=True)
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(oncejit.Error, match="forward-mode"):
        rope(forward_ad.make_dual(q, torch.ones_like(q)), k, cos, sin, inplace=True)
    torch.testing.assert_close((q, k), before, rtol=0, atol=0)


def test_second_derivatives_are_right_and_forward_mode_is_an_error(device):
    q, k, cos, sin = inputs(device)

    def second(function):
        (first,) = torch.autograd.grad(function(q, k, cos, sin)[0].pow(3).sum(), q, create_graph=True)
        return torch.autograd.grad(first.square().sum(), q)

    torch.testing.assert_close(second(rope), second(reference), rtol=1e-3, atol=1e-2)
    with forward_ad.dual_level(), pytest.raises(oncejit.Error, match="forward-mode"):
        rope(forward_ad.make_dual(q.detach(), q.detach()), k, cos, sin)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(device, reentrant):
    q, k, cos, sin = inputs(device)
    sum(out.square().sum() for out in checkpoint(rope, q, k, cos, sin, use_reentrant=reentrant)).backward()
    expected = torch.autograd.grad(sum(out.square().sum() for out in reference(q, k, cos, sin)), (q, k))
    torch.testing.assert_close((q.grad, k.grad), expected, rtol=1e-4, atol=1e-4)


def test_training_evaluation_and_autocast_over_changing_shapes_need_one_kernel(device):
    with count_compiles() as seen:
        for batch, seq in [(1, 1), (1, 16), (2, 17), (3, 0)]:
            q, k, cos, sin = inputs(device, batch, seq, dtype=torch.bfloat16)
            with torch.autocast(device, torch.bfloat16):
                trained = outputs_and_gradients(rope, q, k, cos.float(), sin.float())
            with torch.no_grad():
                assert rope(q, k, cos, sin)[0].grad_fn is None
            with torch.inference_mode():
                evaluated = rope(q.clone(), k.clone(), cos, sin, inplace=True)
            torch.testing.assert_close(evaluated, trained[:2], rtol=0, atol=0)
    assert seen.specializations == 1


def test_it_runs_on_the_current_stream(cuda):
    q, k, cos, sin = inputs(cuda)
    expected = outputs_and_gradients(reference, q, k, cos, sin)
    outputs_and_gradients(rope, q, k, cos, sin)
    late = torch.zeros_like(cos)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # any other stream would read `late` too early
        late.copy_(cos)
        found = outputs_and_gradients(rope, q, k, late, sin)
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected)


def test_it_stands_in_for_transformers_function(device):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb as theirs

    q, k, cos, sin = inputs(device)
    torch.testing.assert_close(apply_rotary_pos_emb(q, k, cos, sin, torch.zeros(5)), theirs(q, k, cos, sin))
    torch.testing.assert_close(
        apply_rotary_pos_emb(q, k, cos, sin, -3), theirs(q, k, cos, sin, unsqueeze_dim=-3)
    )
    q, k = q.transpose(1, 2), k.transpose(1, 2)
    expected = theirs(q, k, cos, sin, unsqueeze_dim=2)
    torch.testing.assert_close(apply_rotary_pos_emb(q, k, cos, sin, None, 2), expected)
    torch.testing.assert_close(apply_rotary_pos_emb(q, k, cos, sin, 2), expected)


def test_wrong_tensors_get_a_clear_error(cpu):
    q, k, cos, sin = inputs(cpu)
    for arguments, message in [
        ((q.double(), k.double(), cos, sin), "must be f16, bf16 or f32"),
        ((q[0], k[0], cos, sin), r"must be \[batch, heads, seq, head_dim\]"),
        ((q, k, cos[:, :3], sin[:, :3]), r"\[2, 5, width\]"),
        ((q, k, cos.to("meta"), sin), "meta"),
        ((q, k, None, sin), "cos is missing"),
        ((q, k, cos.clone().requires_grad_(), sin), "detach them"),
    ]:
        with pytest.raises(oncejit.InvalidArgumentError, match=message):
            rope(*arguments)
    oncejit.configure(emulate=0, cache_dir="")
    with pytest.raises(oncejit.InvalidArgumentError, match=r"on the CPU.*ONCEJIT_EMULATE"):
        rope(q, k, cos, sin)


@pytest.mark.parametrize("layout", ["misaligned", "every other"])
def test_a_large_input_gives_the_same_bits_in_any_layout(device, layout):
    """There a thread that takes single pairs has several heads."""
    q, k = (torch.randn(1, heads, 1200, 128, device=device).bfloat16() for heads in (11, 2))
    cos, sin = torch.randn(2, 1200, 128, device=device)
    found = oncejit.torch.rope(laid_out(q, layout), k, cos, sin)
    torch.testing.assert_close(found, oncejit.torch.rope(q, k, cos, sin), rtol=0, atol=0)
