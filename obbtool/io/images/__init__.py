"""Image files: their sizes and their pixels."""
