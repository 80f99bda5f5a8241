"""The entity study: known entities, their unknown twins, and edits of transcoder features."""
