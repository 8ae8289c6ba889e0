"""Stages that turn maps into masks, and measure and mend those."""
