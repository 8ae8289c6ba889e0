"""What the manual's figures are measured with."""
