"""`cosal label`: a page for marking, checking and approving masks, and its server. It needs the extra `label`."""
