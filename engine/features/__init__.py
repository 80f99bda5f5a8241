"""Features, the dictionaries that hold them, and edits to them."""
