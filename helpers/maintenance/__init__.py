"""Scripts that `make` runs in a checkout. They are no part of the package."""
