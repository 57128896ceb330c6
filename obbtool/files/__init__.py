"""Bytes and syntax: files, folders, zips, JSON, XML and YAML."""
