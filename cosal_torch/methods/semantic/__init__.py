"""Co-saliency by a pretrained backbone's features: list what the group might share, rank that, and grow the best."""

from cosal_torch.methods.semantic.method import Semantic

__all__ = ["Semantic"]
