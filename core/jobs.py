"""Running or estimating any recipe: one that makes a dataset, or one with `sites`."""

from .cut import estimate as dataset_estimate
from .cut import generate
from .cut.estimate import Estimate
from .cut.generate import Outcome, PreparedRun
from .cut.pinning import class_records, pin_class_ids
from .cut.planning import can_update
from .dataset.header import ClassRecord
from .dataset.manifest import Manifest
from .host import Host
from .labels.classes import renumbered, sort_key
from .labels.settings import ContinuousLabels
from .recipe import UPDATE, Recipe
from .sites.changes import SiteChanges
from .sites.estimate import estimate_collection
from .sites.generate import make_collection
from .sites.plan import CollectionPlan, load_listing, plan_sites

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


def with_existing_classes(recipe: Recipe) -> Recipe:
    """Return the recipe with the class IDs of the dataset or collection in its folder, if any."""
    if recipe.has_sites:
        listing = load_listing(recipe)
        tables = listing.job.classes if listing and listing.job else {}
        return pin_class_ids(recipe, {key: ClassRecord(table) for key, table in tables.items()})
    old = Manifest.load_if_exists(recipe.folder)
    return pin_class_ids(recipe, class_records(old)) if old and can_update(old) else recipe


def renumbered_classes(recipe: Recipe) -> list[str]:
    """Return the classes of a recipe's existing output that lose their IDs in an update."""
    names = []
    for block in with_existing_classes(recipe).label_blocks.values():
        if not isinstance(block, ContinuousLabels) and block.class_ids and block.renumber:
            new_ids = renumbered(block.class_ids, block.renumber)
            names += [name for name, n in block.class_ids.items() if new_ids.get(name) != n]
    return sorted(set(names), key=sort_key)


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Return what has changed since a recipe's output was made, such as "the area grew"."""
    if recipe.has_sites:
        return SiteChanges.from_plan(plan_sites(recipe, host, UPDATE)).causes()
    return generate.pending_changes(recipe, host)
