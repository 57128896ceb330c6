"""What explains a result, or finds faults in the data behind it."""
