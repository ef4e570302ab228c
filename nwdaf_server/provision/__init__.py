"""The consumer's side of the server: who asks for which model, and what they are told."""
