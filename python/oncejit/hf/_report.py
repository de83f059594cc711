import re
from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """What `patch` did, by the modules' names in `named_modules()`. Print it for a summary."""

    patched: dict[str, str] = field(default_factory=dict)
    """The operation that each patched module runs."""
    left: dict[str, str] = field(default_factory=dict)
    """Why each module that was asked for stays as it is."""

    def __str__(self) -> str:
        lines = []
        for verb, modules in (("patched", self.patched), ("left", self.left)):
            alike = Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in modules.items())
            lines += [
                f"{verb} {count} x {name or 'the model'}: {text}" for (name, text), count in alike.items()
            ]
        return "\n".join(lines) or "patched nothing"
