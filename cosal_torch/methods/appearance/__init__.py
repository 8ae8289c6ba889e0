"""Co-saliency from colour and texture, with nothing to download: a prior, rounds of consensus, then presence."""

from cosal_torch.methods.appearance.method import Appearance, object_prior

__all__ = ["Appearance", "object_prior"]
