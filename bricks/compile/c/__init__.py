"""The C back end: printing a schedule, building it, and calling it."""
