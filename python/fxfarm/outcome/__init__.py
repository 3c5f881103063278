"""What a job ends in, at once or in the background: a callable, its report, and files for the user."""
