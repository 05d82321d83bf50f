"""Ways around the habits of one runtime."""
