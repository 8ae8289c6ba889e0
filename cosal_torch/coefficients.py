"""The constants of the `appearance` and `semantic` methods, as `benchmarks/tune.py` prints them.

Saved common objects hold beliefs for each round, so a change in the number of rounds needs a migration.
"""

from typing import Generic, NamedTuple, TypeVar

_Values = TypeVar("_Values")


class Coefficients(NamedTuple, Generic[_Values]):
    barrier_scales: _Values
    """Per region feature, for the distance between neighbours."""
    likeness_scales: _Values
    """Per region feature, for comparing regions within an image."""
    match_scales: _Values
    """Per region feature, for comparing regions across images."""
    graph: _Values
    """Weights of the edge strength and the embedding in a barrier, of distant links, and of smoothing."""
    leaks: _Values
    """How readily a random walk leaves by the top, bottom, left and right border."""
    prior: _Values
    """Per cue of `prior_cues`, then of `semantic_cues`, then a constant."""
    rounds: _Values
    """For each round in turn: per entry of `colour_evidence`, then of `semantic_evidence`, the prior, a constant."""
    presence_scales: _Values
    """Per region feature, for comparing whole objects; `semantic` compares embeddings instead."""
    presence: _Values
    """A slope, and the match to beat: a share of the typical one, then in tenths a floor and more for pairs."""


# fmt: off
APPEARANCE = Coefficients[tuple[float, ...]](
    barrier_scales=(1.3, 0.61, 0.84, 3.18, 1.55, 1.85, 0.0, 0.74, 0.23),
    likeness_scales=(2.3, 0.83, 0.46, 4.98, 4.08, 1.52, 1.54, 1.41, 1.09),
    match_scales=(0.81, 0.96, 1.87, 5.62, 2.07, 0.91, 1.23, 1.07, 1.62),
    graph=(0.63, 0.0, 2.07, 0.59),
    leaks=(1.91, 0.2, 1.97, 3.77),
    prior=(1.61, -0.78, 0.72, -0.73, -0.72, -0.29, -1.56, -1.8, 0.06, -0.02, 0.01, -0.41, 0.88, -2.68),
    rounds=(1.94, -2.2, 1.01, 2.13, 0.25, 1.82, 0.75, 1.58, 0.57, 0.48, 0.2, 0.77, 1.23, 0.6, 0.37, 1.66),
    presence_scales=(1.65, 1.1, 1.06, 4.89, 2.56, 1.92, 1.82, 1.7, 0.55),
    presence=(2.8, 0.33, 0.04, 0.19),
)

SEMANTIC = Coefficients[tuple[float, ...]](
    barrier_scales=(2.96, 2.68, 1.64, 2.64, 1.78, 0.39, 0.0, 0.0, 0.0),
    likeness_scales=(1.82, 0.17, 2.57, 2.74, 4.07, 0.02, 0.98, 0.27, 0.0),
    match_scales=(0.2, 1.57, 3.56, 6.12, 3.23, 2.09, 1.97, 1.11, 0.0),
    graph=(1.02, 1.18, 0.48, 0.83),
    leaks=(1.45, 0.09, 0.61, 1.18),
    prior=(
        0.95, -0.08, 0.51, 0.04, 0.08, 0.05, -1.23, -0.69, 0.73, 0.53, -0.11, -0.84, 0.21,
        0.89, 1.15, -1.75, -1.72, -2.1,
    ),
    rounds=(
        0.19, -0.83, 0.22, 0.76, 0.49, 1.47, 1.45, 0.5, -0.16, 1.84, 0.65, 0.56,
        0.85, -0.43, 0.47, 0.23, 1.24, 0.8, 0.77, 1.69, 0.58, 3.05, -0.1, 1.57,
        -0.04, -0.34, -0.1, 0.21, 0.8, 1.82, 0.1, 0.3, 1.54, 0.37, 0.29, 2.37,
    ),
    presence_scales=(),
    presence=(5.0, 0.45, 0.5, 0.8),
)
# fmt: on
