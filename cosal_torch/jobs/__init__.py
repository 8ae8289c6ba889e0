"""Folder jobs: what the `cosal` commands do, for Python. They print nothing, and return a `Summary`."""

from cosal_torch.jobs.commands import crop, discover, find, fit, run, saliency
from cosal_torch.jobs.options import Progress
from cosal_torch.outputs.summary import Summary

__all__ = ["Progress", "Summary", "crop", "discover", "find", "fit", "run", "saliency"]
