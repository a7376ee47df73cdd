"""What is done with tensors in the same way on every backend."""
