"""The parts of a frame's record, and what each means in the process that reads it."""
