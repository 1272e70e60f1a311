"""Training the refiners: small 3D networks that each place one kind of landmark within a patch."""
