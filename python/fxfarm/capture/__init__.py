"""From Dynamo's graph to the program and call state of a request. A warm compile is mostly this."""
