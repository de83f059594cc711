"""The supported models. A family that computes as one of these does needs only a row in `FAMILIES`."""

from dataclasses import dataclass
from typing import Any

from oncejit.torch._rms_norm import Rounding


@dataclass(frozen=True)
class Family:
    title: str
    prefix: str  # of its classes' names; in lower case, the name of its package
    rounding: Rounding = "llama"
    stack: str = "Model"  # the class that holds the decoder layers
    heads: tuple[str, ...] = ("ForCausalLM",)

    @property
    def package(self) -> str:
        name = self.prefix.lower()
        return f"transformers.models.{name}.modeling_{name}"

    def find(self, module: object, *suffixes: str) -> Any:
        """The class of `module`, or the base class, that is this family's of one of these names.

        Names are compared, so that no family is imported and a rebound name in its package misleads nobody.
        """
        names = [self.prefix + suffix for suffix in suffixes]
        for each in reversed(type(module).__mro__):
            if each.__name__ in names and each.__module__ == self.package:
                return each
        return None


FAMILIES = (
    Family("Llama", "Llama"),
    Family("Mistral", "Mistral"),
    Family("Qwen2", "Qwen2"),
    Family("Qwen3", "Qwen3"),
    Family("Gemma 2", "Gemma2", "gemma"),
    Family("Gemma 3", "Gemma3", "gemma", "TextModel", ("ForCausalLM", "ForConditionalGeneration")),
    Family("Phi-3", "Phi3"),
)
