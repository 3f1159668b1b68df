"""Networks that are trained to be `diffknn`'s second opinion: teachers and their students."""
