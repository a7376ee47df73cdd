"""The state that users' objects keep outside variables, for backups."""
