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
            prompts = {place: refiner.with_outline(one, self.originals[place]) for place, one in prompts.items()}
        marks = marks_of(prompts, [original.size for original in self.originals], method.size)
        return self._replace(marks=Marks(*(field.to(self.images.device) for field in marks)))

    def find(self, method: Method) -> Result:
        """The object that the group itself shares."""
        return self.result(method, find_in_groups(method, self.images, [len(self.images)], method.device, self.marks))

    def learn(self, method: Method) -> Learnt:
        return learn_group(method, self.images, method.device, self.marks)

    def search(self, method: Method, learnt: Learnt) -> Result:
        """An object that was learnt before."""
        return self.result(method, find_in_stream(method, self.images, [learnt], method.device, self.marks)[0])

    def result(self, method: Method, findings: Findings) -> Result:
        working = Working(self.images, findings.maps, method.name, self.refiner)
        return Result(working, findings.presence.to(method.device), self.originals)
