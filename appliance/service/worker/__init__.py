"""The warm process that runs the jobs, and the handle by which the service drives it."""
