"""Utilities that depend on neither models nor datasets."""
