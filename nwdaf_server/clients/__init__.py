"""Finding, preparing and asking FL clients (TS 23.288 clauses 6.2C.2.1 and 6.2C.2.3)."""
