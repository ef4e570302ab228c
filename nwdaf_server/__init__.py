"""An NWDAF with an MTLF that provides models and acts as FL server."""
