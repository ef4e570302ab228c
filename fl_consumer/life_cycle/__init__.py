"""The life cycle of two-sided models: serving, monitoring, switching and fallback."""
