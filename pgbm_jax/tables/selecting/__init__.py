"""Selecting the columns and the cells that tell a label."""
