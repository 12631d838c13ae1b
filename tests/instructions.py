"""A fixture that runs a module's tests on the kernels for each instruction set that this processor has."""

from functools import partial

import pytest
import torch

from complab.models import kernels

_WIDEST_FIRST = ["AVX512", "AVX2", "DEFAULT"]
_OWN = torch.backends.cpu.get_cpu_capability()


@pytest.fixture(
    autouse=True,
    scope="module",
    params=_WIDEST_FIRST[_WIDEST_FIRST.index(_OWN) :] if _OWN in _WIDEST_FIRST else [_OWN],
)
def instructions(request):
    """Each has its own width of vectors, and so its own tiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "library", partial(kernels.library, request.param))
        yield
