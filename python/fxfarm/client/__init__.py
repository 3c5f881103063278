"""The way to a farm: the installed build, options, connections, and one compile's conversation."""
