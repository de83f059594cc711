import pytest
from hf_models import (
    FAMILIES,
    assert_same_step,
    batch_of,
    pair,
)

from oncejit.testing import count_compiles

each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
def test_logits_loss_and_gradients_are_the_unpatched_models(device, family):
    reference, model = pair(device, family)
    with count_compiles() as seen:
        assert_same_step(reference, model, batch_of(device))
    for kernel in ("rope", "rms_norm", "gated", "cross_entropy"):
        assert kernel in seen.report
