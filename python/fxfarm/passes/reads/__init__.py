"""What a pass reads beside its graph and its own state. The cache checks it on lookup, as ccache does a manifest."""
