"""Folds by class across the labelled sets, so that no class or video is scored by numbers fitted on it."""

from pathlib import Path

FOLDS = 4
FITS = Path(__file__).parents[2] / "out/fits"
"""Where each fold's fit is kept, to score with."""

# A group's class is its name, unless it is listed here. iCoseg's groups are listed by their numbers.
_GROUPS_BY_CLASS = {
    "airplane": "aero plane 025 026",
    "apple": "rimg014a",
    "bag": "backpack",
    "bear": "002 029 cdpandad",
    "bird": "022 blackswan cdflamingoa",
    "bottle": "coke",
    "bus": "pvoccarb",
    "car": "car-roundabout drift-straight",
    "cat": "cdleopardb cdtigerb pvoccatd",
    "cow": "cows mcow Mscowb",
    "dog": "cddoga libby pvocdogd tinbie",
    "horse": "horsejump-high",
    "kite": "033 035",
    "monument": "009 017 020 042",
    "motorbike": "mbike pvocmotoa scooter-black",
    "person": "014 036 037 039 040 046 050 amira breakdance cdpersonb face kim man paragliding-launch",
    "sheep": "Mssheepc",
    "sign": "stop",
    "zebra": "rimg003a",
}
_CLASS_OF_GROUP = {group: name for name, groups in _GROUPS_BY_CLASS.items() for group in groups.split()}

# Dealt out so that each fold has a like share of every set.
_CLASSES_BY_FOLD = (
    "person bus keyboard potted-plant sandwich giraffe microwave bike bag shorts "
    "carrot fork hair-drier remote snowboard tie",
    "airplane cow chair bowl parking-meter toilet kite flower boots scarf "
    "banana cdcartoona cdguia llama cell-phone frisbee scissors toothbrush",
    "dog bird book sink suitcase elephant monument bottle table dress "
    "cat apple stone clock hot-dog knife skateboard toaster",
    "car bear bench orange truck umbrella horse motorbike sheep sign jeans "
    "048 zebra cdhippoa rimg008a mouse spoon surfboard tennis-racket vase",
)
_FOLD_OF_CLASS = {name: fold for fold, names in enumerate(_CLASSES_BY_FOLD) for name in names.split()}


def class_of(group):
    key = group[:3] if group[:3].isdecimal() else group
    return _CLASS_OF_GROUP.get(key, key)


def fold_of(group):
    """None for a group that no fit has seen."""
    return _FOLD_OF_CLASS.get(class_of(group)) if group else None
