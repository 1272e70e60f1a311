"""`omline doctor`: each part of the box is really tried, and each fault comes with its fix."""
