"""One reader a file format. A reader of pairs takes a path and a `Selection`, and yields rows."""
