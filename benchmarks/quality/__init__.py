"""Scoring on the labelled sets."""
