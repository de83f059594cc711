"""The engine, with Python's spelling of its options."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit._native import Event, Kernel, Manifest, Scratch, Template, Tuning, Warming, WarmItem, WarmReport

StrPath = str | os.PathLike[str]
Warmable = Manifest | StrPath | Template | Kernel | Iterable[Kernel]
Progress = Callable[[WarmItem, int, int], object]
Targets = str | Sequence[str]
SetUp = Callable[[Any, Scratch], Callable[[Kernel], object]]


def _expanded(path: StrPath | None) -> str | None:
    return None if path is None else os.path.expanduser(path)  # noqa: PTH111, as Path("") is not empty


def _folders(paths: StrPath | Iterable[StrPath] | None) -> list[str] | None:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return None if paths is None else [folder for path in paths if (folder := _expanded(path))]


def _milliseconds(time: float | str | None) -> int | None:
    if isinstance(time, str):
        return _native.parse_milliseconds(time)
    return None if time is None else round(time * 1000)


def _listed(targets: Targets) -> Sequence[str]:
    return [targets] if isinstance(targets, str) else targets


class Engine(_native.Engine):
    """Loads templates and keeps their binaries. Every method may be called from any thread.

    An option left at None takes its `ONCEJIT_` environment variable, then the default. `frozen` may be the
    path of a manifest, times are seconds or text such as "30d", and an empty `cache_dir` or `remote` turns
    that cache off.
    """

    def __init__(
        self,
        *,
        cache_dir: StrPath | None = None,
        cache_max_size: int | str | None = None,
        cache_shared: bool | None = None,
        read_only_caches: StrPath | Iterable[StrPath] | None = None,
        remote: str | None = None,
        remote_secret: str | None = None,
        remote_read_only: bool | None = None,
        remote_expiry: float | str | None = None,
        remote_timeout: float | str | None = None,
        remote_pause: float | str | None = None,
        remote_ca: StrPath | None = None,
        remote_certificate: StrPath | None = None,
        tuned: bool | None = None,
        emulate: int | None = None,
        frozen: bool | StrPath | None = None,
        record: StrPath | None = None,
        strict: bool | None = None,
        nvrtc: StrPath | None = None,
        hiprtc: StrPath | None = None,
        lock_timeout: float | str | None = None,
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
            read_only_caches=_folders(read_only_caches),
            remote=remote,
            remote_secret=remote_secret,
            remote_read_only=remote_read_only,
            remote_expiry_ms=_milliseconds(remote_expiry),
            remote_timeout_ms=_milliseconds(remote_timeout),
            remote_pause_ms=_milliseconds(remote_pause),
            remote_ca=_expanded(remote_ca),
            remote_certificate=_expanded(remote_certificate),
            tuned=tuned,
            emulate=emulate,
            frozen=frozen if isinstance(frozen, bool) else None,
            frozen_manifest=None if isinstance(frozen, bool) else _expanded(frozen),
            record=_expanded(record),
            strict=strict,
            nvrtc=_expanded(nvrtc) or installed_nvrtc(),
            hiprtc=_expanded(hiprtc) or installed_hiprtc(),
            lock_timeout_ms=_milliseconds(lock_timeout),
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

    def tune(
        self,
        kernel: Kernel,
        shapes: Iterable[Any] | None = None,
        set_up: SetUp | None = None,
        *,
        only: Mapping[str, Any] | None = None,
        jobs: int = 0,
        rounds: int = 15,
        tolerance: float | None = None,
        working_set: int | None = None,
        progress: Callable[[str, int, int], object] | None = None,
        clock: Callable[[], int] | None = None,
    ) -> Tuning:
        """Tries every value of the kernel's tunable parameters, and stores the one winner for this GPU model.

        `set_up(shape, scratch)` takes its buffers from `scratch`, and returns a function that launches a
        candidate on them. A built-in template needs neither that nor `shapes`.
        """
        if (shapes is None) != (set_up is None):
            raise InvalidArgumentError("give both shapes and set_up, or for a built-in template neither")
        trials = None
        if shapes is not None and set_up is not None:
            trials = [(str(shape), partial(set_up, shape)) for shape in shapes]
        told = progress or (lambda *_: None)
        return _native.tune(
            self, kernel, trials, dict(only or {}), jobs, rounds, tolerance, working_set, told, clock
        )

    def tunings(self) -> list[Tuning]:
        """The results of tuning in the cache folders, also those of earlier texts of a template."""
        return _native.tunings_of(self)
