"""One group of images, read and prompted: the step that the functions and the command line have in common."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.finishing.working import Working
from cosal_torch.io.originals import Held, Original, read_all_shrunk
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.running import Learnt, find_in_groups, find_in_stream, learn_group
from cosal_torch.methods.stack import Marks
from cosal_torch.prompt import Prompt, check_prompts, marks_of
from cosal_torch.registry import METHODS
from cosal_torch.result import Result


def check_takes_prompts(method: Method) -> None:
    if not METHODS[method.name].can_be_fitted:
        raise ValueError(f"{method.name} takes no prompts; use semantic or appearance")


class Group(NamedTuple):
    images: Tensor
    """(N, 3, S, S) uint8."""
    originals: Sequence[Original]
    marks: Marks | None = None
    refiner: str | None = None
    large: Tensor | None = None
    """The images at the refiner's size, if they were kept from their first decoding."""

    @staticmethod
    def read(
        sources: Sequence[Held], method: Method, prompts: Mapping[int, Prompt] | None = None, refiner: str | None = None
    ) -> "Group":
        if prompts:
            check_takes_prompts(method)
            check_prompts(prompts, len(sources))
        return Group(*read_all_shrunk(sources, method.size), refiner=refiner).prompted(prompts or {}, method)

    def prompted(self, prompts: Mapping[int, Prompt], method: Method) -> "Group":
        if not prompts:
            return self
        if self.refiner:
            refiner = load_refiner(self.refiner, method.device)
            prompts = {
                place: refiner.with_outline(
                    one, self.originals[place], None if self.large is None else self.large[place]
                )
                for place, one in prompts.items()
            }
        marks = marks_of(prompts, [original.size for original in self.originals], method.size)
        return self._replace(marks=Marks(*(field.to(self.images.device) for field in marks)))

    def find(self, method: Method) -> Result:
        """The object that the group itself shares."""
        return self.result(method, find_in_groups(method, self.images, [len(self.images)], method.device, self.marks))

    def learn(self, method: Method) -> Learnt:
        return learn_group(method, self.images, method.device, self.marks)

    def search(self, method: Method, learnt: Learnt, sought: str = "") -> Result:
        """An object that was learnt before. `sought` is its digest, if it was fitted."""
        return self.result(method, find_in_stream(method, self.images, [learnt], method.device, self.marks)[0], sought)

    def result(self, method: Method, findings: Findings, sought: str = "") -> Result:
        working = Working(self.images, findings.maps, method.name, self.refiner, sought)
        result = Result(working, findings.presence.to(method.device), self.originals)
        if self.large is not None:
            result.shapes = working.shapes(self.originals, method.device, self.large)
        return result
