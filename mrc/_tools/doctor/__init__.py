"""What `mrc doctor` looks at, how two hosts probe each other, and what the results mean."""
