"""Opens TensorFlow's SavedModels."""
