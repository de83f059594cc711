"""Carries the library's log lines to `logging`, and its compiles to the PyTorch profiler."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from oncejit._errors import InvalidArgumentError
from oncejit._native import Event, LogLevel

_logger = logging.getLogger("oncejit")
_LEVELS = {
    LogLevel.debug: logging.DEBUG,
    LogLevel.info: logging.INFO,
    LogLevel.warn: logging.WARNING,
    LogLevel.error: logging.ERROR,
}


def _offer_line(level: LogLevel, line: str) -> None:
    _logger.log(_LEVELS[level], "%s", line)


def _show_line(level: LogLevel, line: str) -> None:
    """Shows it whatever the logger's level is, and also where logging was never set up."""
    if _logger.hasHandlers():
        _logger.handle(_logger.makeRecord(_logger.name, _LEVELS[level], __file__, 0, "%s", (line,), None))
    else:
        print(f"[oncejit] [{level.name}] {line}", file=sys.stderr)


def log_route(level_name: str | None) -> tuple[LogLevel | None, Callable[[LogLevel, str], None]]:
    """The library's level and sink. The logger's own level rules unless a level was asked of oncejit."""
    if level_name is None:
        return (None, _show_line) if os.environ.get("ONCEJIT_LOG") else (LogLevel.debug, _offer_line)
    if level_name not in LogLevel.__members__:
        raise InvalidArgumentError(
            f"log_level is {level_name!r}; give one of {', '.join(LogLevel.__members__)}"
        )
    return LogLevel[level_name], _show_line


class Listener:
    """Hands events to the user's callback, and keeps a profiler range open during each compile."""

    def __init__(self, on_event: Callable[[Event], object] | None) -> None:
        self._on_event = on_event
        self._open_ranges: dict[tuple[int, str], Any] = {}  # by thread and key

    def __call__(self, event: Event) -> None:
        place = (threading.get_ident(), event.key)
        if event.kind == "compile_started":
            autograd: Any = sys.modules.get(
                "torch.autograd"
            )  # another thread may be halfway through its import
            if hasattr(autograd, "_profiler_enabled") and autograd._profiler_enabled():
                self._open_ranges[place] = autograd.profiler.record_function(f"oncejit: {event.message}")
                self._open_ranges[place].__enter__()
        elif open_range := self._open_ranges.pop(place, None):
            open_range.__exit__(None, None, None)
        if self._on_event is not None:
            self._on_event(event)
