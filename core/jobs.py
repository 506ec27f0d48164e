"""Running or estimating any recipe: one that makes a dataset, or one with `sites`."""

from .cut import estimate as dataset_estimate
from .cut import generate
from .cut.estimate import Estimate
from .cut.generate import Outcome, PreparedRun
from .host import Host
from .recipe import UPDATE, Recipe
from .sites.changes import SiteChanges
from .sites.estimate import estimate_collection
from .sites.generate import make_collection
from .sites.plan import CollectionPlan, plan_sites

Prepared = PreparedRun | Outcome | CollectionPlan


def prepare(recipe: Recipe, host: Host, if_exists: str) -> Prepared:
    """Read a job's inputs, without writing anything."""
    return (plan_sites if recipe.has_sites else generate.prepare)(recipe, host, if_exists)


def make_dataset(run: Prepared) -> Outcome:
    """Run the job that `prepare` returned."""
    return make_collection(run) if isinstance(run, CollectionPlan) else generate.make_dataset(run)


def estimate(recipe: Recipe, host: Host) -> Estimate:
    """Plan a fresh build and cut a few of its patches in memory. Nothing is written."""
    return (estimate_collection if recipe.has_sites else dataset_estimate.estimate)(recipe, host)


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Return what has changed since a recipe's output was made, such as "the area grew"."""
    if recipe.has_sites:
        return SiteChanges.from_plan(plan_sites(recipe, host, UPDATE)).causes()
    return generate.pending_changes(recipe, host)
