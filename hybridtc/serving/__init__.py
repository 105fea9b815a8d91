"""The HTTP server of `hybridtc serve`, which needs the `serve` extra."""
