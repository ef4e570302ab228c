"""Running a task on the data that one NF holds."""
