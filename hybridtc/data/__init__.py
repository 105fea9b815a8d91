"""Data loading, label encoding, duplicate detection and stratified splitting."""
