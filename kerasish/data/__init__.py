"""Any source of samples to batches."""
