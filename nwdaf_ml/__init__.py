"""What NFs share about learning: tasks, data, models and their files."""
