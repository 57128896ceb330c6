"""Files, folders and archives as bytes and text, before any format is known."""
