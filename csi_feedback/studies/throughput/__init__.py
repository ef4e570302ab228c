"""The system-level study of user rates."""
