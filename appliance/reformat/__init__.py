"""Volume and HeadFrame -> the straightened volume and its slabs."""
