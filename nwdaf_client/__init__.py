"""An NWDAF with an MTLF that acts as FL client."""
