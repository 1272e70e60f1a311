"""The paper's way of labelling: slices as pictures, and the square boxes that LabelImg saves for them."""
