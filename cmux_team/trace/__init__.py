"""Model requests: the proxy that sees them, the store that keeps them, and what they cost."""
