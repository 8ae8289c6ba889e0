"""Fitting the few numbers that come from the labelled sets."""
