"""A patched model under torch.compile."""

import pytest
import torch
from hf_models import (
    assert_close,
    assert_same_step,
    assert_trains_without_logits,
    batch_of,
    build,
    gradients,
    loss_from_logits,
    pair,
    step,
)
from torch._dynamo.testing import CompileCounterWithBackend

from oncejit.hf import patch, unpatch


@pytest.fixture
def backend(device):
    torch.compiler.reset()
    return CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")


def operations_in(graph):
    names = (str(node.target).split(".") for node in graph.graph.nodes)
    return {name[1] for name in names if name[0] == "oncejit"}


ALL = {"rope", "rms_norm", "add_rms_norm", "gated", "linear_cross_entropy"}


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "phi3"])
def test_a_patched_model_is_one_graph_and_computes_logits_only_if_they_are_read(device, backend, family):
    reference, model = pair(device, family)
    compiled, batch = torch.compile(model, backend=backend, fullgraph=True), batch_of(device)
    assert_same_step(reference, compiled, batch)
    assert_same_step(reference, compiled, batch, loss_from_logits)
    assert_trains_without_logits(compiled, batch)
    assert [operations_in(graph) for graph in backend.graphs] == [ALL]


def test_a_model_that_already_ran_compiled_follows_patch_and_unpatch(device, backend):
    reference, model = (build(device, num_hidden_layers=1) for _ in range(2))
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for change in (unpatch, patch, unpatch):
        change(compiled)
        assert_same_step(reference, compiled, batch_of(device))
    assert [operations_in(graph) for graph in backend.graphs] == [set(), ALL]


def test_changing_batches_share_one_graph(device, backend):
    reference, model = pair(device, num_hidden_layers=1)
    model.compile(backend=backend, fullgraph=True, dynamic=True)
    assert_same_step(reference, model, batch_of(device, 3, 7))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in ((2, 12), (4, 5)):
            assert_same_step(reference, model, batch_of(device, *shape))


def test_evaluation_and_inference_are_one_graph_each(device, backend):
    reference, model = pair(device, num_hidden_layers=1)
    compiled, batch = torch.compile(model, backend=backend, fullgraph=True), batch_of(device)
    with torch.no_grad():
        assert_close(compiled(**batch)[:2], reference(**batch)[:2])
        assert_close(compiled(batch["input_ids"]).logits, reference(batch["input_ids"]).logits)
    assert [len(operations_in(graph)) for graph in backend.graphs] == [5, 4]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_caller_can_read_the_logits(device, backend, fullgraph):
    def objective(model, batch):
        output = model(**batch)
        return output.loss + loss_from_logits(output)

    (reference, model), batch = pair(device, num_hidden_layers=1), batch_of(device)
    objective(reference, batch).backward()
    torch.compile(objective, backend=backend, fullgraph=fullgraph)(model, batch).backward()
    assert_close(gradients(model), gradients(reference))
    assert ALL in map(operations_in, backend.graphs)


def test_a_compiled_function_takes_logits_from_an_eager_model(device, backend):
    objective = torch.compile(lambda logits: logits[:, 1:].softmax(-1).square().sum(), backend=backend)
    reference, model = pair(device)
    expected = step(reference, batch_of(device), lambda output: objective(output.logits))
    assert_close(step(model, batch_of(device), lambda output: objective(output.logits)), expected)
