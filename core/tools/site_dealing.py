"""Dealing whole sites, so that each split gets its share of the patches and of every class."""

from itertools import islice
from random import Random

import numpy as np

from ..contents.collection import Collection, Site
from ..contents.overlaps import Ground, neighbours
from ..dataset.manifest import COLLECTION_NAME
from ..dataset.objects import Objects
from ..dataset.split_lists import SPLITS
from ..errors import listing
from ..grid import Array, Floats
from ..host import Host
from ..splits.balanced import EMPTY_HAND, LACKING_CLASS, LACKING_IN_TRAIN
from ..splits.search import MOST_EXACT_BLOCKS, Puzzle, good_deals
from ..splits.settings import SplitSettings

TRIES = 8


def deal_sites(
    collection: Collection, settings: SplitSettings, host: Host, warnings: list[str]
) -> list[str]:
    """Return each site's split. A site that has one keeps it, and overlapping sites share one."""
    sites, shares = collection.sites, np.array(settings.shares)
    hands = np.array([SPLITS.index(s.whole_split) if s.whole_split else -1 for s in sites])
    if (hands < 0).any():
        numbers = [number for number in collection.classes if number]
        amounts = np.array([_amounts(site, numbers) for site in sites])
        amounts /= np.where(amounts.any(axis=0), amounts.sum(axis=0), 1)
        groups = _overlapping(collection, host)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            if len(members) > 1 and amounts[members, 0].sum() > (1 + shares.max()) / 2 + 1e-9:
                groups[members] = members
                warnings.append(
                    f"{listing((sites[n].name for n in members), 5)} overlap, and are too large "
                    "together for one split. `patchmill audit` shows the patches that leak."
                )
            elif len(placed := members[hands[members] >= 0]):
                hands[members[hands[members] < 0]] = hands[placed[0]]
        if (is_open := hands < 0).any():
            blocks = np.unique(groups[is_open], return_inverse=True)[1]
            hands[is_open] = _best_deal(amounts, hands, blocks, shares, settings.seed)[blocks]
        is_untrained = amounts[:, 1:].any(axis=0) & ~amounts[hands == 0, 1:].any(axis=0)
        if names := [collection.classes[numbers[n]] for n in np.flatnonzero(is_untrained)]:
            warnings.append(
                f"No site in train has {listing(names, 5)}. Add such sites, or move one in "
                f"{COLLECTION_NAME}."
            )
    return [SPLITS[hand] for hand in hands]


def _amounts(site: Site, numbers: list[int]) -> list[float]:
    """Return the patches that review has left, and then their amount of each class."""
    manifest, rejected = site.renumbered, site.decisions.rejected
    kept = [entry for entry in manifest.entries if manifest.name(entry) not in rejected]
    totals = dict.fromkeys(numbers, 0.0)
    for entry in kept if numbers else ():
        for number, amount in site.task.contents(manifest, entry, Objects(), 1)[0].items():
            totals[number] = totals.get(number, 0) + amount
    return [float(len(kept)), *(totals[number] for number in numbers)]


def _overlapping(collection: Collection, host: Host) -> Array:
    """Return for each site the position of one site that stands for its group."""
    groups = np.arange(len(collection.sites))
    for first, second, one, other in neighbours(list(map(Ground.of, collection.manifests))):
        host.stop_if_cancelled()
        if groups[first] != groups[second] and len(one.overlaps(other)):
            groups[groups == groups[second]] = groups[first]
    return groups


def _best_deal(amounts: Floats, hands: Array, blocks: Array, shares: Floats, seed: int) -> Array:
    """`blocks` numbers the groups of the sites that have no hand yet. Return a hand for each."""
    taking, count = np.flatnonzero(shares), blocks.max() + 1
    by_block = (blocks == np.arange(count)[:, None]) @ amounts[hands < 0]
    held = (hands == taking[:, None]) @ amounts
    holders = (by_block > 0).sum(axis=0) + (held > 0).sum(axis=0)
    weights = np.append(0.5, (holders[1:] > 0) / max((holders[1:] > 0).sum(), 1) / 2)
    penalties = np.zeros_like(held)
    penalties[:, holders >= len(taking)] = LACKING_CLASS
    penalties[0] += (LACKING_CLASS + LACKING_IN_TRAIN) * (holders > 0)
    penalties[:, 0] += EMPTY_HAND
    puzzle = Puzzle(by_block, held, shares[taking], weights, penalties, np.full((count, 4), -1), 0)
    order = np.arange(len(taking))

    def cost(deal: Array) -> float:
        return float(puzzle.cost(held + (deal == order[:, None]) @ by_block, order).sum())

    deals = islice(good_deals(puzzle, Random(seed)), TRIES if count > MOST_EXACT_BLOCKS else 1)  # nosec B311
    return np.asarray(taking[min(deals, key=cost)])
