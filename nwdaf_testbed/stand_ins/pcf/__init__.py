"""A stand-in PCF: a subscriber to NF_LOAD that wants warning of an overload."""
