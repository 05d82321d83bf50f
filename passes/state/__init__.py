"""State that lasts from one run to the next."""
