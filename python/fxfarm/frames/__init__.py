"""The cache's level 0: frames that are loaded without Dynamo. docs/internals/frames.md gives the design."""
