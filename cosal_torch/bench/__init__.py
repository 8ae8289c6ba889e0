"""What `cosal bench` and the project's benchmarks measure with."""
