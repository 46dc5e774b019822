"""How well the default scheduling does, from a lone caller to 32 times capacity."""
