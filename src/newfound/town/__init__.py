"""A generated town that takes the product through its whole loop."""
