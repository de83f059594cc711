"""What every operation promises under torch.compile and the other tracers."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import oncejit.torch
from oncejit.testing import count_compiles


def assert_close(found, expected):
    """An eager linear cross entropy of few tokens multiplies in another order than a traced one."""
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)


def random(device, *shape, grad=True):
    return torch.randn(*shape, device=device, requires_grad=grad)


def rope_inputs(device, batch, seq):
    q, k = (
        random(device, batch, seq, heads, 64, grad=False).transpose(1, 2).requires_grad_() for heads in (4, 2)
    )
    return q, k, random(device, batch, seq, 64, grad=False), random(device, batch, seq, 64, grad=False)


def rows(count, with_weight=False):
    def make(device, batch, seq):
        return *(random(device, batch, seq, 64) for _ in range(count)), *[random(device, 64)] * with_weight

    return make


def tokens(*weight_shape):
    def make(device, batch, seq):
        labels = torch.randint(40, (batch, seq), device=device)
        return (
            random(device, batch, seq, 64),
            *([random(device, *weight_shape)] if weight_shape else []),
            labels,
        )

    return make


# Each is a function, and a maker of its inputs for a batch size and a length.
CASES = {
    "rope": (oncejit.torch.rope, rope_inputs),
    "rope_in_place": (
        lambda q, k, *tables: oncejit.torch.rope(q * 2, k * 2, *tables, inplace=True),
        rope_inputs,
    ),
    "rms_norm": (lambda x, weight: oncejit.torch.rms_norm(x, weight, 1e-5), rows(1, True)),
    "add_rms_norm": (
        lambda x, y, weight: oncejit.torch.add_rms_norm(x, y, weight, 1e-5, rounding="gemma"),
        rows(2, True),
    ),
    "swiglu": (oncejit.torch.swiglu, rows(2)),
    "packed_geglu": (oncejit.torch.geglu, rows(1)),
    "cross_entropy": (
        lambda x, labels: oncejit.torch.cross_entropy(x.flatten(0, 1), labels.flatten(), softcap=3.0),
        tokens(),
    ),
    "linear_cross_entropy": (oncejit.torch.linear_cross_entropy, tokens(40, 64)),
    "unreduced_linear_cross_entropy": (
        lambda *inputs: oncejit.torch.linear_cross_entropy(*inputs, reduction="none"),
        tokens(40, 64),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    torch.compiler.reset()
    torch.manual_seed(0)
    return CASES[request.param]


@pytest.fixture
def backend(device):
    """Inductor's CPU code would only test a C++ compiler, so without a GPU the graph runs as traced."""
    return "inductor" if device == "cuda" else "aot_eager"


def step(function, inputs):
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(out.square().sum() for out in outputs)
    gradients = torch.autograd.grad(loss, [each for each in inputs if each.requires_grad])
    return [each.detach().clone() for each in (*outputs, *gradients)]


def test_one_whole_graph_and_no_new_kernel_serve_every_length(case, device, backend):
    function, make = case
    graphs = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=graphs)
    with count_compiles() as first:
        step(function, make(device, 3, 5))
    with count_compiles() as seen:
        for batch, seq in [(3, 5), (2, 16), (5, 17), (7, 7)]:
            inputs = make(device, batch, seq)
            assert_close(step(compiled, inputs), step(function, inputs))
    assert graphs.frame_count == 1
    assert seen.specializations == first.specializations
    assert seen.compiles == 0


def test_cuda_graphs_replay_it_with_new_values(case, cuda):
    function, make = case
    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = make(cuda, 2, 9)
        launches = oncejit.counters().launches
        found = step(compiled, inputs)
        replayed = oncejit.counters().launches == launches
        assert_close(found, step(function, inputs))
    assert replayed
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_operation_and_takes_other_lengths(case, device, strict):
    function, make = case

    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    example, other = make(device, 3, 5), make(device, 3, 11)
    length = torch.export.Dim("length")
    shapes = tuple({i: length for i, size in enumerate(each.shape) if size == 5} for each in example)
    program = torch.export.export(Module(), example, dynamic_shapes=(shapes,), strict=strict)
    assert "torch.ops.oncejit." in program.graph_module.code
    assert_close(program.module()(*other), function(*other))


def test_each_registered_operation_passes_opcheck(case, device):
    function, make = case
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments, keywords=None):
            if operation.namespace == "oncejit":
                calls.append((operation, arguments))
            return operation(*arguments, **(keywords or {}))

    with Recorder():
        step(function, make(device, 2, 5))
    assert len(calls) >= 1
    for number, (operation, arguments) in enumerate(calls):
        # Only the first call, the forward one, is sure to have a derivative.
        fresh = [
            a.detach().requires_grad_(number == 0 and a.requires_grad) if torch.is_tensor(a) else a
            for a in arguments
        ]
        torch.library.opcheck(operation, tuple(fresh))


def test_compiled_autograd_takes_an_eager_calls_backward_whole(case, device):
    function, make = case
    inputs = make(device, 2, 5)
    leaves = [each for each in inputs if each.requires_grad]
    outputs = function(*inputs)
    loss = sum(out.square().sum() for out in (outputs if isinstance(outputs, tuple) else (outputs,)))
    graphs = CompileCounterWithBackend("eager")
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=graphs, fullgraph=True)):
        loss.backward()
    assert graphs.frame_count == 1
    assert_close([each.grad for each in leaves], step(function, inputs)[-len(leaves) :])


def test_tracing_with_real_tensors_records_it(case, device):
    function, make = case
    example, other = ([each.detach() for each in make(device, 2, 5)] for _ in range(2))
    assert_close(make_fx(lambda *inputs: function(*inputs))(*example)(*other), function(*other))
