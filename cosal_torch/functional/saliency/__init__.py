"""Stages that judge one image alone."""
