"""Small random models of each family, and how to compare two of them."""

import copy
from contextlib import contextmanager
from unittest import mock

import torch
import transformers

import oncejit.hf
from oncejit.hf import _logits

VOCABULARY = 97
# With two rows, the loss keeps its logits for the first length, and the weight's sums for the second.
LENGTHS = [7, 20]
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 4},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "gemma2": {"final_logit_softcapping": 2.0, "sliding_window": 4},
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "phi3": {"partial_rotary_factor": 0.5},
}


def config_of(family="llama", **options):
    return transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | options)


def randomized(model):
    """Norms start as the identity and biases as zero, which would hide a mistake in either."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.3 * torch.randn_like(parameter)
    return model


def build(device, family="llama", auto=transformers.AutoModelForCausalLM, **options):
    torch.manual_seed(0)
    return randomized(auto.from_config(config_of(family, **options))).to(device)


def with_patched_copy(reference):
    model = copy.deepcopy(reference)
    assert oncejit.hf.patch(model).left == {}
    return reference, model


def pair(device, family="llama", **options):
    """An unpatched model and a patched one with the same weights."""
    return with_patched_copy(build(device, family, **options))


def batch_of(device, rows=2, length=7, seed=0):
    """The last row is padded."""
    ids = torch.randint(3, VOCABULARY - 3, (rows, length), generator=torch.Generator().manual_seed(seed))
    mask = torch.ones_like(ids)
    mask[-1, length - length // 3 :] = 0
    batch = {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    return {name: each.to(device) for name, each in batch.items()}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=3e-5)


def gradients(model):
    return [parameter.grad for parameter in model.parameters() if parameter.grad is not None]


def own_loss(output):
    return output.loss


def loss_from_logits(output):
    return output.logits[:, 1:].square().mean()


def step(model, batch, objective=own_loss):
    """The loss, the logits and the gradients."""
    model.zero_grad()
    output = model(**batch)
    objective(output).backward()
    return output.loss.detach(), output.logits.detach(), gradients(model)


def assert_same_step(reference, model, batch, objective=own_loss):
    assert_close(step(model, batch, objective), step(reference, batch, objective))


@contextmanager
def counting_reads():
    """Gives a list that grows whenever deferred logits are computed, or their gradient is."""
    reads = []

    def counted(function):
        def call(*args):
            if args[-1] is not None:
                reads.append(function)
            return function(*args)

        return call

    projection = _logits._Projection
    with (
        mock.patch.object(_logits, "linear", counted(_logits.linear)),
        mock.patch.object(projection, "backward", staticmethod(counted(projection.backward))),
    ):
        yield reads


def assert_trains_without_logits(model, batch):
    with counting_reads() as reads:
        output = model(**batch)
        output.loss.backward()
    assert type(output.logits) is _logits.DeferredLogits
    assert reads == []
