"""livepca beside its peers. Run `make bench`."""
