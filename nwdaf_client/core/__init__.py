"""The FL client's protocol decisions, without I/O."""
