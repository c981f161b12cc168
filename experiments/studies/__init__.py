"""The cases, peers and scores of the studies."""
