"""Stages that split an image into regions, describe them and link them."""
