"""The loss, and the logits beside it."""

import copy
import pickle
import weakref

import pytest
import torch
from hf_models import (
    LENGTHS,
    VOCABULARY,
    assert_close,
    assert_same_step,
    assert_trains_without_logits,
    batch_of,
    build,
    counting_reads,
    gradients,
    loss_from_logits,
    pair,
    step,
)
from torch.utils._python_dispatch import TorchDispatchMode

import oncejit.torch


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_training_step_computes_no_logits(device, family):
    assert_trains_without_logits(pair(device, family)[1], batch_of(device))


@pytest.mark.parametrize(("length", "loss"), [(7, "cross_entropy"), (20, "linear_cross_entropy")])
def test_the_loss_does_not_wait_for_the_device(device, length, loss):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation.__name__.partition(".")[0])
            return operation(*args, **kwargs or {})

    seen, (_, model), ids = set(), pair(device), batch_of(device, length=length)["input_ids"]
    with Recorder():
        model(ids, labels=ids, num_items_in_batch=torch.tensor(5, device=device)).loss.backward()
    assert loss in seen
    assert seen.isdisjoint({"_local_scalar_dense", "nonzero", "masked_select"})


KEYWORDS = {
    "count": lambda labels: {"num_items_in_batch": 23},
    "tensor_count": lambda labels: {"num_items_in_batch": torch.tensor(23)},
    "shift_labels": lambda labels: {"shift_labels": labels.flip(1)},
    "ignore_index": lambda labels: {"labels": labels.clamp(min=0), "ignore_index": 0},
    "logits_to_keep": lambda labels: {"labels": labels[:, -4:], "logits_to_keep": 4},
    "positions_to_keep": lambda labels: {"labels": labels[:, :3], "logits_to_keep": torch.tensor([0, 2, 3])},
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("case", KEYWORDS)
def test_the_losss_keywords_are_followed(device, case, length):
    batch = batch_of(device, length=length)
    batch |= KEYWORDS[case](batch["labels"])
    reference, model = pair(device)
    assert_same_step(reference, model, batch)
    with torch.no_grad():
        assert_close(model(**batch).loss, reference(**batch).loss)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_batch_with_no_label_to_learn_has_zero_gradients(device, length):
    batch = batch_of(device, length=length)
    batch["num_items_in_batch"] = torch.tensor(0)  # as the Trainer counts it
    batch["labels"].fill_(-100)
    for model in pair(device):
        loss, _, gradients = step(model, batch)
        assert loss.isnan()
        assert {each.count_nonzero().item() for each in gradients} == {0}


def test_a_loss_function_set_later_is_used(device):
    reference, model = pair(device)
    reference.loss_function = model.loss_function = lambda logits, **rest: logits.exp().mean()
    assert_same_step(reference, model, batch_of(device))


def test_every_way_to_the_output_gives_the_same_fields(device):
    reference, model = pair(device)
    ids, mask, labels = batch_of(device).values()
    extras = {"output_hidden_states": True, "use_cache": False}
    expected = reference(ids, mask, labels=labels, **extras)
    output = model(ids, mask, None, None, None, labels, **extras)
    assert type(output) is type(expected)
    assert_close(dict(output), dict(expected))
    assert output.logits is output["logits"] is output[1]
    assert_close(model(ids, mask, labels=labels, return_dict=False, **extras), expected.to_tuple())


def test_without_gradients_or_labels_the_logits_are_a_plain_tensor(device):
    reference, model = pair(device, "gemma2")
    batch = batch_of(device)
    assert type(model(batch["input_ids"]).logits) is torch.Tensor
    with torch.inference_mode():
        output = model(**batch)
        assert type(output.logits) is torch.Tensor
        assert_close(output[:2], reference(**batch)[:2])


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: gradient * 2)


def written_through_a_view(output):
    logits = output.logits
    logits[:, 0] *= 3
    return logits.square().mean()


OBJECTIVES = {
    "logits": loss_from_logits,
    "both": lambda output: output.loss + loss_from_logits(output),
    "converted": lambda output: output.logits.double().clone().square().mean(),
    "in_place": lambda output: output.logits.div_(2).square().mean(),
    "reshaped_in_place": lambda output: output.logits.transpose_(0, 1).flatten(0, 1)[3].square().mean(),
    "view": written_through_a_view,
    "function": lambda output: Doubled.apply(output.logits).square().mean(),
    "operation": lambda output: oncejit.torch.rms_norm(output.logits, None, 1e-6)[..., 0].mean(),
}


@pytest.mark.parametrize("case", OBJECTIVES)
@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_logits_carry_gradients(device, family, case):
    assert_same_step(*pair(device, family), batch_of(device), OBJECTIVES[case])


@pytest.mark.parametrize("objective", [loss_from_logits, lambda output: output.logits[..., 5].sum()])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_gradient_penalty_through_logits_is_right(device, family, objective):
    reference, model = (build(device, family, attn_implementation="eager") for _ in range(2))
    oncejit.hf.patch(model, operations=["linear_cross_entropy"])
    for each in (reference, model):
        first = torch.autograd.grad(
            objective(each(**batch_of(device))), list(each.parameters()), create_graph=True
        )
        sum(gradient.square().mean() for gradient in first).backward()
    assert_close(gradients(model), gradients(reference))


def test_logits_are_computed_once_and_not_for_their_shape(device):
    _, model = pair(device)
    with counting_reads() as reads:
        logits = model(**batch_of(device)).logits.double()
        assert (logits.shape, logits.device.type, logits.requires_grad) == ((2, 7, VOCABULARY), device, True)
        assert len(reads) == 0
        assert logits.max() > logits.min()
        assert len(reads) == 1


READERS = {
    "list": lambda logits: torch.tensor(logits.tolist()),
    "numpy": lambda logits: torch.tensor(logits.numpy(force=True)),
    "pickle": lambda logits: pickle.loads(pickle.dumps(logits)),
    "copy": lambda logits: copy.deepcopy(logits.detach()),
    "copy_without_gradients": lambda logits: copy.deepcopy(torch.no_grad()(logits.clone)()),
    "data": lambda logits: logits.data,
    "storage": lambda logits: logits.new_empty(0).set_(logits.untyped_storage()).view(logits.shape),
    "cat": lambda logits: torch.cat([logits]),
    "autocast": lambda logits: torch.autocast(logits.device.type, torch.bfloat16)(torch.neg)(logits).neg(),
    "inference": lambda logits: torch.inference_mode()(torch.neg)(logits).neg(),
    "view_in_inference": lambda logits: torch.inference_mode()(lambda: logits[:].clone())(),
}


@pytest.mark.parametrize("reader", READERS)
def test_logits_leave_pytorch_as_any_tensor_does(device, reader):
    expected, logits = (each(**batch_of(device)).logits for each in pair(device))
    assert_close(READERS[reader](logits).cpu(), expected.cpu())
    assert logits.data_ptr() == logits.detach().data_ptr() != 0
    assert repr(logits).startswith("tensor([[[")


def test_logits_read_after_the_weights_changed_are_those_of_the_call(device):
    reference, model = pair(device)
    output = model(**batch_of(device))
    output.loss.backward()
    torch.optim.AdamW(model.parameters(), lr=1.0, fused=True).step()
    model.lm_head.weight.data.zero_()
    assert_close(output.logits, reference(**batch_of(device)).logits)


def test_keeping_the_loss_keeps_nothing_of_the_logits(device):
    output = pair(device)[1](**batch_of(device))
    loss, copied = output.loss, weakref.ref(output.logits.grad_fn.saved_tensors[1])
    assert copied() is not None
    del output
    assert copied() is None
    assert loss.requires_grad


def with_bias(model):
    model.lm_head.bias = torch.nn.Parameter(torch.linspace(-1, 1, VOCABULARY, device=model.device))


HEADS = {
    "bias": with_bias,
    "hook": lambda model: model.lm_head.register_forward_hook(lambda module, args, out: out * 2),
    "pre_hook": lambda model: model.lm_head.register_forward_pre_hook(lambda module, args: args[0] * 2),
    "backward_hook": lambda model: model.lm_head.register_full_backward_hook(
        lambda _, into, out: (into[0] * 2,)
    ),
    "parametrized": lambda model: torch.nn.utils.parametrize.register_parametrization(
        model.lm_head, "weight", torch.nn.Tanh()
    ),
    "frozen": lambda model: model.lm_head.requires_grad_(False),
}


@pytest.mark.parametrize("case", HEADS)
def test_a_head_changed_after_patching_is_followed(device, case):
    reference, model = pair(device, "gemma2", tie_word_embeddings=False)
    HEADS[case](reference)
    HEADS[case](model)
    assert_same_step(reference, model, batch_of(device))
