from typing import Any, Literal

import torch
from torch import Tensor, empty_like

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit.torch._operation import define

Reduction = Literal["mean", "sum", "none"]

# The arguments that say what is learnt. They come last in every schema, and travel together.
OBJECTIVE = (
    "Tensor labels, Tensor? class_weights, str reduction, int ignore_index, float label_smoothing, float? softcap, "
    "float z_loss"
)


def _kept_statistics(rows: Tensor) -> int:
    return _native.STATISTICS_PER_TOKEN * rows.shape[0] + _native.STATISTICS_PER_CALL


def allocate_loss(
    rows: Tensor, labels: Tensor, class_weights: Tensor | None, reduction: str, *rest: Any, classes: int = 0
) -> tuple[Tensor, Tensor]:
    """The loss and the statistics, which with `classes` end in the scratch that forward needs."""
    tokens = rows.shape[0]
    statistics = _native.statistics_size(tokens, classes) if classes else _kept_statistics(rows)
    return rows.new_empty((tokens,) if reduction == "none" else (), dtype=torch.float32), rows.new_empty(
        statistics, dtype=torch.float32
    )


def drop_scratch(statistics: Tensor, rows: Tensor) -> None:
    """An output must have the same bits every time, and parts of the scratch are never written."""
    statistics.resize_(_kept_statistics(rows))


def objective_of(
    labels: Tensor, class_weights: Tensor | None, reduction: str, divided: bool, *rest: Any
) -> tuple[Any, ...]:
    if divided and reduction == "none":
        raise InvalidArgumentError(
            "a divisor takes the place of a mean's count, so reduction cannot be 'none'"
        )
    if class_weights is not None:
        if class_weights.requires_grad and torch.is_grad_enabled():
            raise InvalidArgumentError(
                "the class weights require a gradient, which they do not get; detach them"
            )
        class_weights = class_weights.float().contiguous()
    return labels.reshape(-1), class_weights, "sum" if divided and reduction == "mean" else reduction, *rest


def finished(loss: Tensor, labels: Tensor, reduction: str, divisor: Tensor | float | None) -> Tensor:
    if reduction == "none":
        return loss.view(labels.shape)
    return loss if divisor is None else loss / divisor


def _run(logits: Tensor, *objective: Any) -> tuple[Tensor, Tensor]:
    loss, statistics = allocate_loss(logits, *objective, classes=logits.shape[-1])
    _native.cross_entropy(logits, loss, statistics, None, _native.objective(*objective))
    drop_scratch(statistics, logits)
    return loss, statistics


def _run_backward(loss_gradient: Tensor, logits: Tensor, statistics: Tensor, *objective: Any) -> Tensor:
    gradient = empty_like(logits)
    _native.cross_entropy(logits, loss_gradient, statistics, gradient, _native.objective(*objective))
    return gradient


_gradient = define(
    f"cross_entropy_backward(Tensor loss_gradient, Tensor logits, Tensor statistics, {OBJECTIVE}) -> Tensor",
    lambda loss_gradient, logits, *rest: empty_like(logits),
    _run_backward,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[0], output[1], inputs[1], inputs[2])
    ctx.options = inputs[3:]


def _backward(ctx: Any, loss_gradient: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradient = None if loss_gradient is None else _gradient(loss_gradient, *ctx.saved_tensors, *ctx.options)
    return gradient, *[None] * 7


loss_of_rows = define(
    f"cross_entropy(Tensor logits, {OBJECTIVE}) -> (Tensor, Tensor)", allocate_loss, _run, _save, _backward
)


# The zeros are ints because torch.compile(dynamic=True) would trace twice to learn that a float is constant.
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0,
    softcap: float | None = None,
    z_loss: float = 0,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """`torch.nn.functional.cross_entropy` for class labels, with the loss in float32.

    Args:
        logits: `[tokens, classes]`, or as PyTorch also takes them, `[classes]` or `[batch, classes, ...]`.
        weight: A weight for each class.
        softcap: The logits become `softcap * tanh(logits / softcap)`.
        z_loss: Adds `z_loss * logsumexp(logits)**2` to each token's loss.
        divisor: Divides the sum of the losses, such as by the tokens of all the batches of one optimizer step.
    """
    if logits.dim() == 0 or labels.shape != (logits.shape[:1] + logits.shape[2:] if logits.dim() > 1 else ()):
        fix = (
            "give each token's class as an integer, not probabilities"
            if labels.is_floating_point()
            else "flatten the batch and the sequence into one dimension"
        )
        raise InvalidArgumentError(
            f"cross_entropy: logits is {list(logits.shape)} and labels is {list(labels.shape)}, but they must be "
            f"[tokens, classes] and [tokens]; {fix}"
        )
    if logits.dim() != 2:
        logits = logits[None] if logits.dim() == 1 else logits.movedim(1, -1).flatten(0, -2)
    objective = objective_of(
        labels, weight, reduction, divisor is not None, ignore_index, label_smoothing, softcap, z_loss
    )
    return finished(loss_of_rows(logits, *objective)[0], labels, reduction, divisor)
