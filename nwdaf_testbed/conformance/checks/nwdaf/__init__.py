"""The checks of an FL server or an FL client (TS 29.520)."""
