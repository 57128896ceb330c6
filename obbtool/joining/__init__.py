"""When two tables mean the same image, the same class or the same coordinates."""
