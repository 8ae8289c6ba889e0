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
    barrier_scales=(1.21, 0.46, 0.91, 2.78, 1.36, 1.59, 0.0, 0.74, -0.23),
    likeness_scales=(2.16, -0.01, -0.01, 5.32, 4.02, 1.65, 1.5, 1.41, 1.31),
    match_scales=(0.83, 0.67, 1.56, 5.51, 3.21, 0.91, 1.02, 0.84, 1.48),
    graph=(0.66, 0.0, 2.81, 0.47),
    leaks=(1.84, 0.32, 2.19, 5.27),
    prior=(1.63, -0.88, 0.79, -0.79, -0.84, -0.19, -1.8, -1.9, 0.15, 0.17, 0.15, -0.59, 0.83, -3.23),
    rounds=(1.24, -2.11, 1.63, 1.73, 0.22, 1.86, 0.66, 2.83, -0.44, 0.78, 0.53, 0.93, 1.33, 0.76, 0.36, 1.8),
    presence_scales=(1.87, 1.19, 1.56, 5.2, 2.85, 1.76, 1.89, 1.73, 0.8),
    presence=(2.46, 0.28, 0.05, 0.14),
)

SEMANTIC = Coefficients[tuple[float, ...]](
    barrier_scales=(2.8, 2.38, 1.73, 2.4, 1.94, 0.65, 0.0, 0.0, 0.0),
    likeness_scales=(2.47, -0.0, 2.66, 2.88, 4.19, -0.0, 0.81, 0.0, 0.0),
    match_scales=(0.37, 1.2, 3.5, 7.06, 3.95, 2.11, 2.07, 0.62, 0.0),
    graph=(1.1, 1.24, 0.3, 0.79),
    leaks=(2.27, 0.03, 0.59, 1.21),
    prior=(0.77, -0.41, 0.45, -0.05, -0.23, -0.09, -1.56, -0.7, 0.52, 0.36, 0.05, -1.2, 0.38, 0.67, 0.82, -1.8, -1.64, -2.8),
    rounds=(0.08, -1.54, 0.27, 0.77, 0.38, 1.91, 1.76, -0.37, -0.75, 2.07, 0.33, 0.42, 1.35, -0.77, 0.9, 0.4, 1.38, 0.7, 0.59, 1.96, 0.13, 3.87, -0.21, 1.46, -0.02, -0.07, -0.03, 0.33, 0.94, 1.66, 0.11, 0.28, 1.64, 0.41, 0.23, 2.23),
    presence_scales=(),
    presence=(5.0, 0.45, 0.5, 0.8),
)
# fmt: on
