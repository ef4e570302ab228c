"""What NFs share about the 3GPP service-based interface (SBI)."""
