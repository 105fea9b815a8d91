"""From raw texts to predictions."""
