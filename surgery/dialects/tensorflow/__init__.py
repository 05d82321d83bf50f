"""TensorFlow's old and new spellings."""
