"""Saving, loading and publishing models."""
