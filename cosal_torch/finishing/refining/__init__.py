"""Redrawing masks with SAM 2: it proposes outlines, and a small fitted network weighs them against the map."""
