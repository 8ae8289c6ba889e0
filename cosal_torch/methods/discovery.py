"""Listing the distinct things that recur in a set of images.

There are three kinds of lead: what the whole set shares, its other candidates, and images whose main objects are alike.
Each is learnt in turn, and kept if it is then found where no earlier one was.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, cast

import scipy  # which imports its clustering on first use: that would slow every command's start
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.views import into_view
from cosal_torch.functional.matching.groups import OUTSIDE, Groups
from cosal_torch.methods.interface import Method
from cosal_torch.methods.learned import Learned
from cosal_torch.methods.marks import FULL, Marks
from cosal_torch.methods.running import Learnt, choose_exemplars, find, learn
from cosal_torch.methods.stack import Seen
from cosal_torch.methods.support import SupportSet
from cosal_torch.models.adapters import DETAIL_SCALE
from cosal_torch.models.layers import to_peak, unit
from cosal_torch.models.memory import mean_embeddings
from cosal_torch.models.patches import Encoding, Hints
from cosal_torch.runtime.precision import network_precision

POOL = 64
"""The most images that things are discovered in. They are spread over the set."""

_ALIKE, _VERY_ALIKE = 0.5, 0.78  # mean cosines between the objects of one cluster
_TIGHTER = 1.5  # how much closer the images of a tight branch are than two such branches
_SORTED_SHARE, _SORTED_COSINE = 0.8, 0.73  # clusters that hold this much of the pool, and are this tight, are subjects
_LEAST_PHOTOS = 1.5  # two, less what a faint resemblance takes from their votes
_COPY_SHARE = 0.5
_SAME_CANDIDATE, _SAME_PLACE = 0.5, 0.75  # IoU
_LEAST_MERIT = 0.1
_LEADS_PER_THING = 3
_COARSENESS = 4  # maps are compared at every fourth pixel


class Lead(NamedTuple):
    merit: float
    """The F-measure that it is expected to have, over the whole pool."""
    rows: Tensor
    """The images of the pool to learn it from."""
    choice: Tensor | None = None
    """(1, C): which of their candidates it is, if not the best."""


class Cluster(NamedTuple):
    lead: Lead
    cosine: float


def _spread(rows: Tensor, count: int) -> Tensor:
    count = min(count, len(rows))
    return rows[torch.arange(count, device=rows.device) * len(rows) // count]


def _overlaps(masks: Tensor, other: Tensor) -> Tensor:
    """IoU along the last axis."""
    return (masks & other).sum(-1) / (masks | other).sum(-1).clamp(min=1)


def _recurs(shares: Tensor) -> bool:
    """It takes two photos, or three near-copies, since products on one backdrop can pass for those."""
    return bool((shares.clamp(min=_COPY_SHARE) * (shares > 0)).sum() >= _LEAST_PHOTOS)


def _branches(node: "scipy.cluster.hierarchy.ClusterNode", splits_tight: bool) -> Iterator[list[int]]:
    """Cut a tree of images where its branches are unlike, or much less alike than each is within itself."""
    branches = [] if node.is_leaf() else [node.left, node.right]
    are_tight = splits_tight and all(one.count > 1 and one.dist * _TIGHTER < node.dist for one in branches)
    if node.dist <= 1 - (_VERY_ALIKE if are_tight else _ALIKE):
        yield node.pre_order()
    else:
        for branch in branches:
            yield from _branches(branch, splits_tight)


def _alike(images: Encoding, beliefs: Tensor, splits_tight: bool) -> Iterator[tuple[list[int], float]]:
    """Clusters of the objects that (T, P) beliefs mark: their places, and the mean cosine within each."""
    objects = unit(mean_embeddings(to_peak(beliefs), images)[:, 0]).cpu()
    tree = scipy.cluster.hierarchy.to_tree(scipy.cluster.hierarchy.linkage(objects, "average", "cosine"))
    for places in map(sorted, _branches(tree, splits_tight)):
        if len(places) > 1:
            yield places, 1 - float(F.pdist(objects[places]).square().mean()) / 2


def _clusters(method: Learned, pool: Seen, shares: Tensor) -> Iterator[Cluster]:
    """First by each image's main object. That may take in its wearer, so then by what each cluster shares."""
    shown = shares.nonzero()[:, 0]
    description = pool.rows(shown).description
    for places, _ in _alike(description, description.salience.sigmoid(), splits_tight=False):
        members = pool.rows(rows := shown[places])
        maps = find(method, members, _learn(method, pool, Lead(1.0, rows))).maps[:, None]
        maps = into_view(maps, members.stack.views, maps.new_zeros(1, 1))
        beliefs = F.adaptive_avg_pool2d(maps, description.patches.side)
        for own, cosine in _alike(members.description, beliefs.flatten(1), splits_tight=True):
            if _recurs(shares[rows[own]]):
                yield Cluster(Lead(float(shares[rows[own]].sum() / shares.sum()), rows[own]), cosine)


def _is_mixture(clusters: list[Cluster]) -> bool:
    """Whether the pool is of several subjects, rather than of one varied class."""
    share = sum(one.lead.merit for one in clusters)
    cosine = sum(one.lead.merit * one.cosine for one in clusters)
    return len(clusters) > 1 and share >= _SORTED_SHARE and cosine >= _SORTED_COSINE * share


def _candidates(method: Learned, pool: Seen, members: Tensor, share: float) -> Iterator[Lead]:
    """Of the images that make up `share` of the pool, leaving out those that lie where a better one does."""
    rows = _spread(members, method.exemplars)
    stack, description = pool.rows(rows)
    groups = Groups.of([len(rows)], rows)
    support = SupportSet.of(stack, groups).weights_for(stack, groups.group)
    with network_precision(rows.device):
        ranking = method.network.learn(description, groups, support, rounds=0).ranking
    merits, masks = ranking.merits[0], ranking.beliefs.transpose(0, 1).flatten(1) > 0.5
    while merits[best := int(merits.argmax())] >= _LEAST_MERIT:
        yield Lead(share * float(merits[best]), rows, torch.eye(len(merits), device=rows.device)[best, None])
        merits = merits * (_overlaps(masks, masks[best]) < _SAME_CANDIDATE)
        merits[best] = 0


def _by_merit(leads: list[Lead]) -> list[Lead]:
    return sorted(leads, key=lambda lead: lead.merit, reverse=True)


def _places(method: Learned, pool: Seen, learnt: Learnt) -> Tensor:
    """(T, N) bool: where the thing is in each image."""
    return find(method, pool, learnt).maps[:, ::_COARSENESS, ::_COARSENESS].flatten(1) > 0.5


def _is_new(places: Tensor, earlier: list[Tensor], shares: Tensor) -> bool:
    """Whether it recurs, and mostly where no earlier thing is."""
    is_new = places.any(1)
    for other in earlier:
        is_new &= _overlaps(places, other) < _SAME_PLACE
    return _recurs(shares[is_new]) and bool(shares[is_new].sum() >= shares[places.any(1)].sum() / 2)


def _learn(method: Learned, pool: Seen, lead: Lead) -> Learnt:
    # Rounds of revision would draw every candidate to the same object.
    options = {} if lead.choice is None else {"choice": lead.choice, "rounds": 0}
    rows = _spread(lead.rows, method.exemplars)
    return learn(method, pool.rows(rows), [len(rows)], **options)[0]


def _learn_against(method: Learned, pool: Seen, lead: Lead, rivals: Tensor) -> Learnt:
    """Those of the `rivals` rows that would most readily pass for the subject become its counter-examples."""
    own = _spread(lead.rows, max(1, method.exemplars // 2))
    passing = find(method, pool.rows(rivals), _learn(method, pool, lead)).presence
    rivals = rivals[passing.argsort(descending=True, stable=True)[: method.exemplars - len(own)]]
    stack, description = pool.rows(torch.cat([own, rivals]))
    absent = torch.zeros(3, method.size, method.size, dtype=torch.uint8).index_fill_(0, torch.tensor(OUTSIDE), FULL)
    stack = stack._replace(
        marks=Marks.of(dict.fromkeys(range(len(own), len(stack.images)), absent), len(stack.images), own.device)
    )
    hints = Hints.of(cast(Tensor, stack.viewed()[1]), description.patches, DETAIL_SCALE)
    return learn(method, Seen(stack, description._replace(hints=hints)), [len(stack.images)])[0]


def _things(method: Learned, pool: Seen, shares: Tensor, most_leads: int) -> Iterator[Learnt]:
    found = list(_clusters(method, pool, shares))
    clusters = _by_merit([one.lead for one in found])
    if _is_mixture(found):
        # The subjects of a mixture are distinct even where one would pass for another, as two breeds of dog do.
        for lead in clusters[:most_leads]:
            learnt = _learn_against(method, pool, lead, torch.cat([one.rows for one in clusters if one is not lead]))
            if _is_new(_places(method, pool, learnt), [], shares):
                yield learnt
        return

    first = _learn(method, pool, Lead(1.0, shares.nonzero()[:, 0]))
    taken, leads = [], clusters
    if _is_new(places := _places(method, pool, first), [], shares):
        yield first
        # Candidates are sought only among the images that go together, or they would join unrelated things.
        members = (places.any(1) & (shares > 0)).nonzero()[:, 0]
        share = float(shares[members].sum() / shares.sum())
        taken, leads = [places], _by_merit([*clusters, *_candidates(method, pool, members, share)])
    for lead in leads[:most_leads]:
        learnt = _learn(method, pool, lead)
        if _is_new(places := _places(method, pool, learnt), taken, shares):
            taken.append(places)
            yield learnt


def discover_objects(method: Method, images: Tensor, count: int) -> list[Learnt]:
    """At most `count` things that `semantic` finds to recur in (T, 3, S, S) uint8 images, best first."""
    pool = Seen.by(method, choose_exemplars(images, POOL, method.device))
    shares = SupportSet.of(pool.stack, Groups.of([len(pool.stack.images)], pool.stack.images)).shares[0]
    if not _recurs(shares):
        return []
    return list(islice(_things(cast(Learned, method), pool, shares, _LEADS_PER_THING * count), count))
