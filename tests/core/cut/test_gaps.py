"""The advice for failed tiles."""

import pytest

from patchmill import core
from patchmill.core.cut import gaps
from patchmill.core.cut.plan import make_plan
from patchmill.core.host import Host
from patchmill.core.raster.gaps import Gap
from support.running import write_recipe


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "login"), (403, "login"), (500, "busy"), (None, "busy")]
)
def test_advice_follows_http_status_and_not_the_message(here, status, advice):
    plan = make_plan(core.load_recipe(write_recipe(here, {"imagery": "rgb.tif"})), Host())
    failed = {plan.grid.window: Gap(plan.grid, "tile 'HTTP 403' failed", 0.1, status)}
    with pytest.raises(core.ServiceError, match=advice):
        gaps.check_tolerance(failed, plan, plan.chunks[0])
