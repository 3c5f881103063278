"""Watches Dynamo trace a frame, and makes the record. A hit imports none of it."""
