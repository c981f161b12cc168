"""Fast sweeps of a block that is coupled to itself, one colour of its graph at a time.

Nothing here is needed to write a unit, a term or a model. `colouring` colours the graph. A layout then holds the block
so that one colour is cheap to read and write: `gathered` for lists of edges, `masked` for offsets on a map, and `tiled`
for all pairs. `local_fields` is how a term gives the natural parameters of only the units that are updated next.
"""
