"""One run: build its parts, drive the loop, evaluate, write the run folder."""
