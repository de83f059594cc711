"""The engine, with Python's spelling of its options."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from oncejit import _native
from oncejit._native import Event, Kernel, Manifest, Template, Warming, WarmItem, WarmReport

StrPath = str | os.PathLike[str]
Warmable = Manifest | StrPath | Template | Kernel | Iterable[Kernel]
Progress = Callable[[WarmItem, int, int], object]
Targets = str | Sequence[str]


def _expanded(path: StrPath | None) -> str | None:
    return None if path is None else os.path.expanduser(path)  # noqa: PTH111, as Path("") is not empty


def _listed(targets: Targets) -> Sequence[str]:
    return [targets] if isinstance(targets, str) else targets


class Engine(_native.Engine):
    """Loads templates and keeps their binaries. Every method may be called from any thread.

    An option left at None takes its `ONCEJIT_` environment variable, then the default. `frozen` may be the
    path of a manifest, `lock_timeout` is in seconds, and an empty `cache_dir` turns the disk cache off.
    """

    def __init__(
        self,
        *,
        cache_dir: StrPath | None = None,
        cache_max_size: int | str | None = None,
        cache_shared: bool | None = None,
        emulate: int | None = None,
        frozen: bool | StrPath | None = None,
        record: StrPath | None = None,
        strict: bool | None = None,
        nvrtc: StrPath | None = None,
        hiprtc: StrPath | None = None,
        lock_timeout: float | None = None,
        log_level: Literal["debug", "info", "warn", "error", "off"] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        # Not at the top, since with `logging` and `pathlib` these take longer to import than all the rest.
        from oncejit._nvrtc import installed_hiprtc, installed_nvrtc
        from oncejit._reporting import Listener, log_route

        level, log_sink = log_route(log_level)
        super().__init__(
            cache_dir=_expanded(cache_dir),
            cache_max_size=None if cache_max_size is None else _native.parse_size(str(cache_max_size)),
            cache_shared=cache_shared,
            emulate=emulate,
            frozen=frozen if isinstance(frozen, bool) else None,
            frozen_manifest=None if isinstance(frozen, bool) else _expanded(frozen),
            record=_expanded(record),
            strict=strict,
            nvrtc=_expanded(nvrtc) or installed_nvrtc(),
            hiprtc=_expanded(hiprtc) or installed_hiprtc(),
            lock_timeout_ms=None if lock_timeout is None else round(lock_timeout * 1000),
            log_level=level,
            log_sink=log_sink,
            on_event=Listener(on_event),
        )

    def manifest(self) -> Manifest:
        """The specializations that have been launched, prepared or compiled so far."""
        return _native.manifest_of(self)

    def warm(
        self, wanted: Warmable, *, targets: Targets = (), jobs: int = 0, progress: Progress | None = None
    ) -> WarmReport:
        """Gets the binaries of a manifest, a template's whole domain or some kernels, in parallel.

        With `targets`, that needs no GPU. A failure is told in the report and does not stop the rest.
        `progress(item, done, total)` is called after each item.
        """
        warming = self.warm_in_background(wanted, targets=targets, jobs=jobs, progress=progress)
        try:
            return warming.wait()
        finally:
            warming.cancel()  # after Ctrl-C

    def warm_in_background(
        self, wanted: Warmable, *, targets: Targets = (), jobs: int = 0, progress: Progress | None = None
    ) -> Warming:
        """The same as `warm`, but it returns once the templates have been read."""
        if isinstance(wanted, str | os.PathLike):
            wanted = Manifest.read(wanted)
        elif isinstance(wanted, Template):
            wanted = wanted.specializations()
        elif isinstance(wanted, Kernel):
            wanted = [wanted]
        listed = wanted if isinstance(wanted, Manifest) else list(wanted)
        return _native.start_warming(self, listed, _listed(targets), jobs, progress)

    def freeze(self, manifest: Manifest | StrPath | None = None, *, targets: Targets = ()) -> None:
        """From now on, a request that would compile raises `FrozenError`.

        A manifest's binaries are verified and held in memory, and the error names each that is missing.
        """
        if isinstance(manifest, str | os.PathLike):
            manifest = Manifest.read(manifest)
        _native.freeze(self, manifest, _listed(targets))
