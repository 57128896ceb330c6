"""From paths to tables and back: files, formats, images, maps and results."""
