"""Makes a test fail when the code would compile for every shape. It needs no GPU and no test framework."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

from oncejit import _native

__all__ = ["CompileCount", "count_compiles", "sweep"]

_Shape = TypeVar("_Shape")


def _require(verdict: _native.Verdict) -> Literal[True]:
    __tracebackhide__ = True
    if not verdict.passed:
        raise AssertionError(verdict.message)
    return True


class CompileCount:
    """What `count_compiles` has seen so far, in every engine and thread."""

    def __init__(self, scope: _native.Scope) -> None:
        self._scope = scope

    @property
    def compiles(self) -> int:
        """The compiles that really ran. A warm cache makes this 0, so judge by `specializations`."""
        return self._scope.compiles()

    @property
    def specializations(self) -> int:
        """Those that were used, hits included: what an empty cache would compile for each target."""
        return self._scope.specializations()

    @property
    def report(self) -> str:
        """A line for each specialization, with its reason."""
        return self._scope.at_most(0).message.partition("\n")[2]

    def at_most(self, most: int) -> Literal[True]:
        """Raises `AssertionError`, with the report, if more specializations were used."""
        return _require(self._scope.at_most(most))

    def __repr__(self) -> str:
        return f"<{self.compiles} compiles of {self.specializations} specializations\n{self.report}>"


@contextmanager
def count_compiles(at_most: int | None = None) -> Iterator[CompileCount]:
    """Counts inside the block. With `at_most`, a block that used more specializations fails at its end."""
    scope = _native.Scope()
    seen = CompileCount(scope)
    try:
        yield seen
    finally:
        scope.stop()
    if at_most is not None:
        seen.at_most(at_most)


def sweep(shapes: Iterable[_Shape], run: Callable[[_Shape], object]) -> Literal[True]:
    """Calls `run(shape)` for each shape, and raises `AssertionError` if a later one needs a new specialization.

    A sweep that uses no kernel, or has fewer than two shapes, proves nothing and fails too.
    """
    listed = list(shapes)
    return _require(_native.sweep([str(shape) for shape in listed], lambda index: run(listed[index])))
