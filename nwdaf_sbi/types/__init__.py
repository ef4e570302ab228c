"""The 3GPP data types in use: a subset that keeps the attributes it does not know."""
