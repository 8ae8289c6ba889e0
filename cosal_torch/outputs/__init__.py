"""What is written to an output folder: pictures with their records, the index, pages and training labels."""
