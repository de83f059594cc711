"""The fixture that pytest finds wherever the package is installed."""

from collections.abc import Iterator

import pytest

from oncejit.testing import CompileCount, count_compiles


@pytest.fixture
def compile_count() -> Iterator[CompileCount]:
    """`oncejit.testing.count_compiles()` around the whole test."""
    with count_compiles() as seen:
        yield seen
