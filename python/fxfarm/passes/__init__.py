"""Custom passes in Python: their registry, their identities in the key, and running them for the farm."""
