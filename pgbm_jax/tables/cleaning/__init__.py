"""Finding and repairing wrong cells."""
