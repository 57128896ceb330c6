"""Whole jobs on tables and files. Each is a public function, and most are a command too."""
