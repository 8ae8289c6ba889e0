"""Timing and counting."""
