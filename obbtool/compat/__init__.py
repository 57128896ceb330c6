"""Other libraries' functions, under their own names and signatures."""
