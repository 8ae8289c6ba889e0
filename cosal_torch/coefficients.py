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
    presence: _Values
    """Per log match of the image and of a typical exemplar, then a constant."""


# fmt: off
APPEARANCE = Coefficients[tuple[float, ...]](
    barrier_scales=(1.48, 0.42, 1.24, 3.96, 2.14, 2.15, 0.0, 0.87, -0.05),
    likeness_scales=(2.28, 1.83, 1.08, 4.61, 3.79, 1.1, 1.29, 1.44, 0.66),
    match_scales=(0.7, 0.67, 1.84, 5.68, 2.16, 0.87, 1.3, 1.15, 1.68),
    graph=(0.53, 0.0, 1.19, 0.68),
    leaks=(2.34, 0.22, 1.81, 2.32),
    prior=(1.51, -0.64, 0.62, -0.64, -0.51, -0.04, -1.27, -1.63, -0.1, -0.21, -0.29, -0.46, 0.78, -1.9),
    rounds=(2.34, -1.94, 1.74, 2.47, 0.29, 1.18, 0.93, 1.23, 0.67, 0.19, 0.04, 0.35, 1.45, 0.94, 0.41, 2.01),
    presence=(1.37, -0.63, 3.42),
)

SEMANTIC = Coefficients[tuple[float, ...]](
    barrier_scales=(3.1, 2.4, 1.6, 3.0, 2.4, 0.3, 0.1, 0.1, 0.1),
    likeness_scales=(1.68, 0.8, 1.23, 2.79, 3.3, 0.9, 0.72, 1.03, 0.1),
    match_scales=(0.46, 1.18, 2.95, 5.05, 3.0, 1.57, 1.54, 1.43, 0.78),
    graph=(0.8, 1.0, 0.5, 0.92),
    leaks=(1.0, 0.1, 1.0, 1.0),
    prior=(0.81, -0.06, 0.31, -0.04, 0.24, -0.03, -0.91, -0.76, 0.4, 0.24, -0.52, 0, 0, 0.9, 1.1, -1.13, -1.1, -1.86),
    rounds=(
        0.41,
        0,
        0,
        0.55,
        0.4,
        1.11,
        1.06,
        0.76,
        0.3,
        1.36,
        0.66,
        0.8,
        0.41,
        0,
        0,
        0.34,
        0.9,
        1.13,
        0.78,
        1.16,
        0.6,
        1.77,
        0.02,
        1.4,
        0,
        0,
        0,
        0.2,
        0.81,
        1.75,
        0.26,
        0.27,
        1.1,
        0.51,
        0.22,
        2.4,
    ),
    presence=(8.0, -4.0, 6.0),
)
# fmt: on
