"""The forward of a causal language model that is given labels."""

import inspect
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.compiler import is_dynamo_compiling

from oncejit.hf._classes import Forward, is_bare, names_used
from oncejit.hf._logits import capped, deferred_logits
from oncejit.torch import cross_entropy, linear_cross_entropy

# All that transformers' forward may use, apart from its output's class, for this one to stand in for it.
KNOWN_NAMES = frozenset(
    """model last_hidden_state isinstance int slice lm_head loss_function config text_config vocab_size
    final_logit_softcapping torch tanh slice_logits_to_keep past_key_values cache hidden_states attentions
    image_hidden_states image_outputs""".split()  # noqa: SIM905
)


def output_name(original: type) -> str | None:
    """The output's class, or None if the forward does anything unknown."""
    others = list(names_used(original) - KNOWN_NAMES)
    return others[0] if len(others) == 1 and others[0].endswith("CausalLMOutputWithPast") else None


def is_plain(head: nn.Module) -> bool:
    """Whether the head is a product with its weight and nothing more."""
    plain = type(head) is nn.Linear and head.bias is None and is_bare(head)
    return plain and type(head.weight) in (nn.Parameter, Tensor)


def has_usual_loss(model: Any) -> bool:
    return model.loss_function is sys.modules["transformers.loss.loss_utils"].ForCausalLMLoss


def _keep(hidden: Tensor, kept: int | Tensor) -> Tensor:
    return hidden[:, -kept:] if isinstance(kept, int) else hidden[:, kept]


def _targets(hidden: Tensor, labels: Tensor, kwargs: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """Each position's label and the loss's keywords, as transformers' ForCausalLMLoss reads them."""
    ignored, divisor = kwargs.get("ignore_index", -100), kwargs.get("num_items_in_batch")
    shifted = kwargs.get("shift_labels")
    if shifted is None:
        shifted = nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
    if isinstance(divisor, Tensor):
        divisor = divisor.to(hidden.device)
    return shifted.to(hidden.device).reshape(-1), {"ignore_index": ignored, "divisor": divisor}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _must_be_one_graph() -> bool:
    tracer = InstructionTranslator.current_tx()
    return bool(tracer.one_graph or getattr(tracer, "error_on_graph_break", False))  # new in PyTorch 2.9


def head(original: Any, fused: bool) -> Forward:
    unfused = original.forward
    parameters = tuple(inspect.signature(unfused).parameters)[1:-1]
    package = sys.modules[original.__module__]
    output_class = getattr(package, output_name(original) or "")
    keep = getattr(
        package, "slice_logits_to_keep", _keep
    )  # which newer releases have, and which takes masks too
    has_softcap = "final_logit_softcapping" in names_used(original)

    def run(self: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The output and None; or, with the logits still to come, its other fields and how to finish it."""
        # accelerate's wrapper for mixed precision keeps this function after `unpatch`.
        if not has_usual_loss(self) or not hasattr(self, "_oncejit_original"):
            return unfused(self, **kwargs), None
        kwargs = dict(kwargs)
        labels, kept = kwargs.pop("labels"), kwargs.pop("logits_to_keep", 0)
        as_dict = kwargs.pop("return_dict", None)
        as_dict = self.config.return_dict if as_dict is None else as_dict
        fields = dict(self.model(**kwargs, return_dict=True).items())
        hidden = fields.pop("last_hidden_state")
        if not isinstance(kept, int) or kept:
            hidden = keep(hidden, kept)
        softcap = self.config.final_logit_softcapping if has_softcap else None
        projection = self.lm_head
        if fused and torch.is_grad_enabled() and is_plain(projection):
            weight = projection.weight
            labels, options = _targets(hidden, labels, kwargs)
            fields["loss"] = linear_cross_entropy(
                hidden.flatten(0, -2), weight, labels, softcap=softcap, **options
            )
            return fields, (as_dict, hidden, weight, softcap)
        logits = capped(projection(hidden), softcap)
        labels, options = _targets(logits, labels, kwargs)
        fields["loss"] = cross_entropy(logits.flatten(0, -2), labels, **options)
        return finished(fields, as_dict, logits), None

    def finished(fields: dict[str, Any], as_dict: bool, logits: Tensor) -> Any:
        output = output_class(logits=logits, **fields)
        return output if as_dict else output.to_tuple()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def deferred(fields: dict[str, Any], as_dict: bool, *projection: Any) -> Any:
        return finished(fields, as_dict, deferred_logits(*projection))

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        named = dict(**dict(zip(parameters, args, strict=False)), **kwargs) if args else kwargs
        if named.get("labels") is None or len(args) > len(parameters):
            return unfused(self, *args, **kwargs)
        if is_dynamo_compiling() and fused and torch.is_grad_enabled() and not _must_be_one_graph():
            torch._dynamo.graph_break()  # leaves the caller's graph, before the whole model is traced in vain
        output, rest = run(self, named)
        if rest is None:
            return output
        if is_dynamo_compiling():  # the compiler drops this product unless the caller uses or returns it
            as_dict, hidden, weight, softcap = rest
            return finished(output, as_dict, capped(nn.functional.linear(hidden, weight), softcap))
        return deferred(output, *rest)

    # A graph cannot return deferred logits. So torch.compile(model) starts at `run`, which is one graph.
    skip_code(forward.__code__)
    return forward
