"""The only imports of packages that change the process which loads them."""
