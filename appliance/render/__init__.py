"""The skull as a mesh and as pictures, made offscreen with VTK."""
