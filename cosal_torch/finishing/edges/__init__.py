"""Learned edges, for methods with sharp maps: outlines at the working size, then mattes up to the photo's own."""
