"""Random objectives, and plain cross entropy to judge both forms of the loss by."""

import torch
from hypothesis import strategies as st
from torch.nn import functional

OPTIONS = st.fixed_dictionaries(
    {
        "reduction": st.sampled_from(["mean", "sum", "none"]),
        "ignore_index": st.sampled_from([-100, 1]),
        "label_smoothing": st.sampled_from([0.0, 0.0, 0.125]),
        "softcap": st.sampled_from([None, None, 4.0]),
        "z_loss": st.sampled_from([0.0, 0.0, 0.0625]),
    }
)


def reference(
    logits,
    labels,
    weight=None,
    *,
    reduction="mean",
    ignore_index=-100,
    label_smoothing=0.0,
    softcap=None,
    z_loss=0.0,
):
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    weight = None if weight is None else weight.to(logits.dtype)
    loss = functional.cross_entropy(
        logits,
        labels,
        weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )
    if not z_loss:
        return loss
    counted = labels != ignore_index
    extra = z_loss * logits.logsumexp(-1).square() * counted
    count = counted.sum() if weight is None else weight[labels[counted]].sum()
    return loss + {"none": extra, "sum": extra.sum(), "mean": extra.sum() / count}[reduction]


def labels_for(tokens, classes, device, ignore_index=-100):
    labels = torch.randint(classes, (tokens,), device=device)
    labels[1::3] = ignore_index
    labels[:1] = 0
    return labels


def class_weights(classes, device):
    return torch.randint(1, 9, (classes,), device=device) / 4
