"""The default engine, which the built-in operations use, and its methods as functions."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from oncejit import _native
from oncejit._engine import Engine, Progress, SetUp, StrPath, Targets, Warmable
from oncejit._native import Counters, Kernel, Manifest, Template, Tuning, WarmReport


def default_engine() -> Engine:
    """It is made from the environment at its first use."""
    return cast(Engine, _native.default_engine())


def configure(**options: Any) -> Engine:
    """Replaces the default engine by `Engine(**options)`. What the old one loaded stays with the old one."""
    engine = Engine(**options)
    _native.set_default_engine(engine)
    return engine


def load(
    file: StrPath, *, include_dirs: Sequence[StrPath] = (), compiler_options: Sequence[str] = ()
) -> Template:
    """`Engine.load` on the default engine."""
    return default_engine().load(file, include_dirs=include_dirs, compiler_options=compiler_options)


def load_source(
    name: str, source: str, *, include_dirs: Sequence[StrPath] = (), compiler_options: Sequence[str] = ()
) -> Template:
    """`Engine.load_source` on the default engine."""
    return default_engine().load_source(
        name, source, include_dirs=include_dirs, compiler_options=compiler_options
    )


def counters() -> Counters:
    """`Engine.counters` on the default engine."""
    return default_engine().counters()


def warm(
    wanted: Warmable, *, targets: Targets = (), jobs: int = 0, progress: Progress | None = None
) -> WarmReport:
    """`Engine.warm` on the default engine."""
    return default_engine().warm(wanted, targets=targets, jobs=jobs, progress=progress)


def freeze(manifest: Manifest | StrPath | None = None, *, targets: Targets = ()) -> None:
    """`Engine.freeze` on the default engine."""
    default_engine().freeze(manifest, targets=targets)


def tune(
    kernel: Kernel, shapes: Iterable[Any] | None = None, set_up: SetUp | None = None, **options: Any
) -> Tuning:
    """`Engine.tune` on the default engine."""
    return default_engine().tune(kernel, shapes, set_up, **options)
