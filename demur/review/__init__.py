"""`demur review`: a page where a colleague labels."""
