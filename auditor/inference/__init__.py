"""Running a model over many examples: batching, caching and sharing the work among ranks."""
