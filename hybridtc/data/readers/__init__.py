"""Readers for files, directories, Hub datasets and in-memory objects."""
