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
    """For each round: `colour_evidence`, the object's size, any `semantic_evidence`, the prior, and a constant."""
    presence_scales: _Values
    """Per region feature, for comparing whole objects; `semantic` compares embeddings instead."""
    presence: _Values
    """A slope, and the match to beat: a share of the typical one, then in tenths a floor and more for pairs."""


# fmt: off
APPEARANCE = Coefficients[tuple[float, ...]](
    barrier_scales=(1.21, 0.46, 0.91, 2.78, 1.36, 1.59, 0.0, 0.74, 0.23),
    likeness_scales=(2.16, 0.01, 0.01, 5.32, 4.02, 1.65, 1.5, 1.41, 1.31),
    match_scales=(0.83, 0.67, 1.56, 5.51, 3.21, 0.91, 1.02, 0.84, 1.48),
    graph=(0.66, 0.0, 2.81, 0.47),
    leaks=(1.84, 0.32, 2.19, 5.27),
    prior=(1.63, -0.88, 0.79, -0.79, -0.84, -0.19, -1.8, -1.9, 0.15, 0.17, 0.15, -0.59, 0.83, -3.23),
    rounds=(
        1.24, -2.11, 1.63, 1.73, 0.22, 1.86, 0.66, 2.83,
        -0.44, 0.78, 0.53, 0.93, 1.33, 0.76, 0.36, 1.8,
    ),
    presence_scales=(1.87, 1.19, 1.56, 5.2, 2.85, 1.76, 1.89, 1.73, 0.8),
    presence=(2.46, 0.28, 0.05, 0.14),
)

SEMANTIC = Coefficients[tuple[float, ...]](
    barrier_scales=(2.54, 2.26, 1.83, 2.31, 1.99, 0.7, 0.0, 0.0, 0.0),
    likeness_scales=(2.69, 0.0, 2.6, 2.88, 4.29, 0.0, 0.76, 0.0, 0.0),
    match_scales=(0.45, 0.71, 3.51, 7.45, 4.79, 2.23, 2.18, 0.52, 0.0),
    graph=(1.09, 1.25, 0.3, 0.79),
    leaks=(2.58, -0.04, 0.66, 1.19),
    prior=(
        0.72, -0.5, 0.52, -0.01, -0.32, 0.02, -1.57, -0.76, 0.49, 0.37, 0.11, -1.2, 0.42,
        0.63, 0.75, -1.86, -1.64, -3.09,
    ),
    rounds=(
        -0.23, -1.76, 0.1, 0.69, 0.45, 1.98, 1.86, -0.76, -0.78, 2.23, 0.29, 0.5,
        1.07, -0.88, 1.04, 0.32, 1.74, 0.56, 0.65, 1.9, 0.23, 4.14, -0.05, 1.55,
        -0.18, 0.01, 0.14, 0.36, 1.03, 1.64, 0.08, 0.25, 1.72, 0.38, 0.2, 2.21,
    ),
    presence_scales=(),
    presence=(5.0, 0.45, 0.5, 0.8),
)
# fmt: on
