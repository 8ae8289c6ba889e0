"""Stages that compare images with each other."""
