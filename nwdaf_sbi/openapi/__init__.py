"""Each NF's API as an OpenAPI 3.0.3 document, made from its routes when it is asked for."""
