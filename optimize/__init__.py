"""The compiler: demonstrations, calibrators and the search among them."""
