"""Reading photos, learning and finding, as a job does, but keeping whatever a later prompt leaves the same."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.finishing.layers import Shapes, Sketches
from cosal_torch.finishing.pictures import THUMBNAIL_SIDE
from cosal_torch.group import Group, Sought, tiling_for
from cosal_torch.io.originals import Original, draft_side_for, read_draft, shrink
from cosal_torch.jobs.reading import IMAGE_ERRORS, Failure
from cosal_torch.jobs.teaching import prompts_from
from cosal_torch.label.caches import FeatureCache, RecentCache
from cosal_torch.label.support import Support
from cosal_torch.methods.interface import Method
from cosal_torch.methods.learned import Learned
from cosal_torch.outputs.names import Entry
from cosal_torch.result import Result
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads, own_cores
from cosal_torch.runtime.trees import moved_to

_FEATURES_SHARE = 0.75  # of the memory. The rest holds small photos, what was learnt, and masks that were shown


class Shrunk(NamedTuple):
    working: Tensor
    for_thumbnails: Tensor
    original: Original


class Finder:
    """It takes `method` for its own, since it puts a cache into it."""

    def __init__(self, method: Method, tiles: int, most_bytes: int) -> None:
        self.method, self.tiles, self._tiling = method, tiles, tiling_for(method, tiles)
        self.recent = RecentCache(round((1 - _FEATURES_SHARE) * most_bytes))
        features = FeatureCache(round(_FEATURES_SHARE * most_bytes))
        # A photo without new marks needs no describing at all, and one with them needs no backbone.
        method.describe = features.around(method.describe)  # type: ignore[method-assign]
        if isinstance(method, Learned):
            method.features = features.around(method.features)  # type: ignore[method-assign]

    @in_float32
    def read(self, entry: Entry) -> Shrunk:
        def decode() -> Shrunk:
            side = self._tiling.side if self._tiling else self.method.size
            pixels, original = read_draft(entry.path, draft_side_for(side))
            return Shrunk(shrink(pixels, side), shrink(pixels, THUMBNAIL_SIDE), original)

        return self.recent.get(entry.name, decode)

    def read_all(self, entries: Sequence[Entry]) -> tuple[dict[Entry, Shrunk], dict[Entry, Failure]]:
        """-> those that could be read, and those that could not."""

        def attempt(entry: Entry) -> Shrunk | Failure:
            try:
                return self.read(entry)
            except IMAGE_ERRORS as error:
                return Failure.of(error)

        outcomes = list(zip(entries, map_in_threads(attempt, entries, own_cores())))
        read = {entry: one for entry, one in outcomes if isinstance(one, Shrunk)}
        return read, {entry: one for entry, one in outcomes if isinstance(one, Failure)}

    @in_float32
    def learn(self, support: Support) -> Sought:
        def learn() -> Sought:
            if not (read := self.read_all(support.sample)[0]):
                raise ValueError("none of the images that its group is learnt from can be read")
            return self._group(read, support).learn(self.method)

        return self.recent.get(support, learn)

    @in_float32
    def find_roughly(self, photos: dict[Entry, Shrunk], support: Support) -> Result:
        """Without the outline network, which takes longer than all the rest, and shows in no thumbnail."""
        result = self._group(photos, support).search(self.method, self.learn(support))
        result.shapes = Shapes(result.working.masks(self.method.device), result.working.images)
        return result

    @in_float32
    def sketch(self, entry: Entry, support: Support) -> Sketches:
        """One photo's, as a job would draw it. It is on the host."""

        def find() -> Sketches:
            group = self._group({entry: self.read(entry)}, support)
            return moved_to(group.search(self.method, self.learn(support)).sketches(), "cpu")

        return self.recent.get((entry.name, support), find)

    def _group(self, photos: dict[Entry, Shrunk], support: Support) -> Group:
        prompts = prompts_from(support.teachers)
        by_place = {place: prompts[entry.name] for place, entry in enumerate(photos) if entry.name in prompts}
        images, _, originals = zip(*photos.values())
        return Group(torch.stack(images), originals, by_place, tiling=self._tiling)
