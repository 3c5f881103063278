"""Runs Python passes on FX graphs. A hit imports none of it."""
