"""Published image models, for transfer learning."""
