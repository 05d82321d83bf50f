"""Each op once: its operands, type inference and a NumPy kernel. Importing a family registers its ops."""
