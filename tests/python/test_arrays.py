import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sample_kernels import launch_scale, probe, scale
from torch._subclasses import FakeTensorMode

import oncejit


class OlderTensor(torch.Tensor):
    """As PyTorch's tensors were before the exchange API."""

    __dlpack_c_exchange_api__ = None


class BeforeDLPack1:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Wrapper(torch.Tensor):
    """Has no memory of its own, like a DTensor."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


@pytest.mark.parametrize(
    "dress",
    [
        lambda x: x.requires_grad_(),
        torch.nn.Parameter,
        lambda x: x.requires_grad_().as_subclass(OlderTensor),
        lambda x: torch.cat([x, x])[len(x) :],
    ],
    ids=["requires_grad", "parameter", "older_pytorch", "offset"],
)
def test_every_plain_tensor_is_read_in_place(device, dress):
    out = torch.zeros(70, device=device)
    launch_scale(scale(), out, dress(torch.arange(70.0, device=device)))
    assert out.tolist() == list(range(0, 140, 2))


@pytest.mark.parametrize("dress", [lambda x: x, BeforeDLPack1], ids=["numpy", "before_dlpack_1"])
def test_any_dlpack_producer_is_written_in_place(cpu, dress):
    out = np.zeros(5, np.float32)
    scale().launch(1, 32, dress(out), torch.arange(5.0), 3, 5)
    assert out.tolist() == [0, 3, 6, 9, 12]


def test_a_read_only_array_serves_only_a_pointer_to_const(cpu):
    fixed, out = np.ones(4, np.float32), np.zeros(4, np.float32)
    fixed.flags.writeable = False
    launch_scale(scale(), out, fixed)
    assert out.tolist() == [2] * 4
    with pytest.raises(oncejit.InvalidArgumentError, match="may write to it"):
        launch_scale(scale(), fixed, out)


def fake_view():
    with FakeTensorMode():
        return torch.ones(100_000)[50_000:]


def freed():
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore:.*(beta|prototype)")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(4).to_sparse(), "not a plain strided array"),
        (lambda: torch.ones(4, device="meta"), "not a plain strided array.*meta"),
        (lambda: torch.nested.nested_tensor([torch.ones(2)]), "not a plain strided array"),
        (fake_view, "FakeTensor is a tensor subclass without plain memory"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (4,)), "to_local"),
        (freed, "has no memory"),
        (lambda: torch.ones(1, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (lambda: torch.ones(4, dtype=torch.complex64).conj(), "dtype torch.complex64"),
        (lambda: torch.ones(4).to(torch.float8_e5m2fnuz), "dtype torch.float8_e5m2fnuz"),
        (lambda: np.ones(4, ">f4"), "byte order"),
        (lambda: torch.ones([1] * 7), "7 dimensions, and the limit is 6"),
        (lambda: torch.ones(8)[::2], r"f32\[4\] is not contiguous"),
        (lambda: torch.ones(2, 2).T, "is not contiguous"),
        (lambda: torch.ones(1).expand(4), "is not contiguous"),
        (lambda: np.ones(4, np.float32)[::-1], "is not contiguous"),
        (lambda: torch.ones(4, dtype=torch.int32), r"is i32\*, but the kernel takes const f32\*"),
        (lambda: [1.0, 2.0], "cannot take this list"),
    ],
)
def test_what_a_kernel_would_misread_is_refused(cpu, make, message):
    with pytest.raises(oncejit.InvalidArgumentError, match=f"argument 2.*{message}") as refusal:
        scale().launch(1, 32, torch.zeros(4), make(), 2, 4)
    assert "\n" not in str(refusal.value)


def test_a_tensor_inside_vmap_is_refused(cpu):
    with pytest.raises(oncejit.InvalidArgumentError, match="vmap"):
        torch.vmap(lambda row: launch_scale(scale(), row, row))(torch.ones(2, 4))


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.slices(3), min_size=3, max_size=3), st.permutations(range(3)))
def test_contiguous_means_what_it_does_to_numpy(cpu, slices, order):
    view = np.arange(27, dtype=np.float32).reshape(3, 3, 3)[tuple(slices)].transpose(order)
    out = np.zeros(view.shape, np.float32)
    if view.flags.c_contiguous:
        scale().launch(1, 32, out, view, 2, view.size)
        assert np.array_equal(out, view * 2)
    else:
        with pytest.raises(oncejit.InvalidArgumentError, match="not contiguous"):
            scale().launch(1, 32, out, view, 2, view.size)


def test_a_strided_launch_takes_a_view(device):
    column = torch.arange(12.0, device=device).view(4, 3)[:, 1]
    out = torch.zeros(4, device=device)
    probe("gather").launch(1, 4, out, column, column.stride(0), strided=True)
    assert out.tolist() == [1, 4, 7, 10]


def test_a_cpu_tensor_without_the_emulator_is_refused(cache_dir):
    kernel = scale(oncejit.Engine(cache_dir=cache_dir, emulate=0))
    with pytest.raises(oncejit.InvalidArgumentError, match=r"on the CPU.*ONCEJIT_EMULATE"):
        launch_scale(kernel, torch.zeros(4), torch.ones(4))
