"""Stages on pixels: colour, resizing, filters, and undoing how a photo was framed and exposed."""
