"""Annotated pictures of a policy at play, and the files that hold them. It needs the `video` extra."""
