"""Every stage as a plain batched function. Stages trust their callers: the entry points do the checking."""

from cosal_torch.functional.image.colour import colour_vectors, rgb_to_lab
from cosal_torch.functional.image.filters import gaussian_blur, resize, stretch
from cosal_torch.functional.image.guided import guided_filter
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.image.views import choose_views, out_of_view, view_images
from cosal_torch.functional.linalg import prototypes
from cosal_torch.functional.masks.cleaning import clean_masks
from cosal_torch.functional.masks.cut import colour_gain, contrast_weights, cosegment, graph_cut, map_gain
from cosal_torch.functional.masks.hull import hull_areas
from cosal_torch.functional.masks.matting import cut_out
from cosal_torch.functional.masks.mixture import colour_log_likelihood, fit_mixtures
from cosal_torch.functional.matching.codebook import converged_kmeans, kmeans, sample_patches, word_histograms
from cosal_torch.functional.matching.evidence import (
    Comparison,
    belief_weights,
    colour_evidence,
    object_match,
)
from cosal_torch.functional.matching.layer_graph import best_matches, chi_square_affinity, multilayer_graph, simrank
from cosal_torch.functional.regions.description import Regions, describe_regions
from cosal_torch.functional.regions.graph import diffusion, gaussian_likeness
from cosal_torch.functional.regions.pyramid import RegionPyramid, region_pyramid
from cosal_torch.functional.regions.slic import paint, region_means, region_sums, superpixels
from cosal_torch.functional.saliency.composite_indicator import (
    Fusion,
    MapClass,
    csi,
    csi_fuse,
    projection_distance,
    saliency_density,
    salient_points,
)
from cosal_torch.functional.saliency.crops import Crops, SalientRegion, best_crops, mask_boxes, salient_regions
from cosal_torch.functional.saliency.cues import prior_cues
from cosal_torch.functional.saliency.itti_koch import (
    centre_surround,
    conspicuity_maps,
    gabor_energy,
    itti,
    opponent_channels,
    promote_peaks,
)
from cosal_torch.functional.saliency.single_image import frequency_tuned, single_image_maps, sism, spectral_residual

__all__ = [
    "Comparison",
    "Crops",
    "Fusion",
    "MapClass",
    "RegionPyramid",
    "Regions",
    "SalientRegion",
    "belief_weights",
    "best_crops",
    "best_matches",
    "centre_surround",
    "chi_square_affinity",
    "choose_views",
    "clean_masks",
    "colour_evidence",
    "colour_gain",
    "colour_log_likelihood",
    "colour_vectors",
    "conspicuity_maps",
    "contrast_weights",
    "converged_kmeans",
    "cosegment",
    "csi",
    "csi_fuse",
    "cut_out",
    "describe_regions",
    "diffusion",
    "fit_mixtures",
    "frequency_tuned",
    "gabor_energy",
    "gaussian_blur",
    "gaussian_likeness",
    "graph_cut",
    "guided_filter",
    "hull_areas",
    "itti",
    "kmeans",
    "map_gain",
    "mask_boxes",
    "multilayer_graph",
    "object_match",
    "opponent_channels",
    "out_of_view",
    "paint",
    "prior_cues",
    "projection_distance",
    "promote_peaks",
    "prototypes",
    "region_means",
    "region_pyramid",
    "region_sums",
    "resize",
    "resize_images",
    "rgb_to_lab",
    "saliency_density",
    "salient_points",
    "salient_regions",
    "sample_patches",
    "simrank",
    "single_image_maps",
    "sism",
    "spectral_residual",
    "stretch",
    "superpixels",
    "view_images",
    "word_histograms",
]
