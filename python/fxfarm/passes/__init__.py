"""Custom passes in Python: their registry, their order and their identities in the key."""
