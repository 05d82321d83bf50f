"""What training leaves in a graph."""
