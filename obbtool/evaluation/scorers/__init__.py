"""The benchmarks whose protocols have stages of their own."""
