"""Fitting the head of `semantic`."""
