"""A synthetic head with known angles."""
