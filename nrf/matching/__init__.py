"""Whether a profile matches a discovery query or a status subscription."""
