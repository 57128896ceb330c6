"""Name the mistaken convention behind a low score, by undoing each usual slip on a sample."""
