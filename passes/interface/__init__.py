"""The model's inputs and outputs: choosing, cutting, pinning and shaping them."""
