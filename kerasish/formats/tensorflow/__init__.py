"""TensorFlow's checkpoints and graphs, and the table of its operations."""
