"""Arithmetic that superpixels and words share.

Both work on whole numbers, so their results do not depend on the device, the batch or the order of additions.
"""

from torch import Tensor


def slots_for(choices: int) -> int:
    """`distance * slots + choice` is a key whose minimum gives the first nearest choice.

    On the CPU that is many times faster than `argmin`, which is not vectorised.
    """
    return 1 << (choices - 1).bit_length()


def nearest_choice(keys: Tensor) -> Tensor:
    """(B, choices, ...) keys -> (B, ...)."""
    return keys.amin(1).bitwise_and_(slots_for(keys.shape[1]) - 1)


def rounded_mean(sums: Tensor, counts: Tensor) -> Tensor:
    return (2 * sums + counts) // (2 * counts.clamp(min=1))
