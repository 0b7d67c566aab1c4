"""How each command's result reads in a terminal."""
