"""Typed bundles of options that several commands share, and config files."""
