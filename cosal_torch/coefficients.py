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
    barrier_scales=(1.48, 0.42, 1.24, 3.96, 2.14, 2.15, 0.0, 0.87, -0.05),
    likeness_scales=(2.28, 1.83, 1.08, 4.61, 3.79, 1.1, 1.29, 1.44, 0.66),
    match_scales=(0.7, 0.67, 1.84, 5.68, 2.16, 0.87, 1.3, 1.15, 1.68),
    graph=(0.53, 0.0, 1.19, 0.68),
    leaks=(2.34, 0.22, 1.81, 2.32),
    prior=(1.51, -0.64, 0.62, -0.64, -0.51, -0.04, -1.27, -1.63, -0.1, -0.21, -0.29, -0.46, 0.78, -1.9),
    rounds=(
        2.34, -1.94, 1.74, 2.47, 0.29, 1.18, 0.93, 1.23,
        0.67, 0.19, 0.04, 0.35, 1.45, 0.94, 0.41, 2.01,
    ),
    presence_scales=(1.21, 1.01, 0.78, 4.5, 2.2, 2.31, 1.85, 1.45, 0.49),
    presence=(3.18, 0.35, 0.06, 0.37),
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
