"""Small versions of other core NFs, so that scenarios can show their part."""
