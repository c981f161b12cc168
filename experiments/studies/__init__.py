"""The harness of the studies, and their cases, peers and scores."""
