"""A pytest plugin that skips a test where PyTorch before 2.10 refuses to export its tensor."""

from collections.abc import Generator

import pytest
import torch

REFUSALS = ("float8 types are not supported by dlpack", "out of bounds for storage of size 0")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    try:
        yield
    except Exception as error:
        for refusal in REFUSALS:
            if torch.__version__ < "2.10" and refusal in str(error):
                pytest.skip(f"PyTorch {torch.__version__}: {refusal}")
        raise
